"""The method `plasticity`."""

from functools import cached_property

import jax
import jax.numpy as jnp

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.compiled import where_rows
from sparring.envs.spaces import Discrete
from sparring.learner.state import State, Tree
from sparring.methods.base import Experience, Policy
from sparring.methods.onpolicy.method import OnPolicyMethod
from sparring.methods.plasticity.agent import PlasticAgent
from sparring.methods.plasticity.settings import PlasticityRecipe
from sparring.methods.plasticity.trainer import PlasticityTrainer
from sparring.networks.distributions import Categorical
from sparring.networks.encoders import check_encoder
from sparring.reporting import events


class Plasticity(OnPolicyMethod[PlasticityRecipe]):
    reads_masks = True

    @cached_property
    def agent(self) -> PlasticAgent:
        env = self.env
        if not (env.compiled and isinstance(env.actions, Discrete)):
            raise InputError(
                f"env.name={self.recipe.env.name} does not suit the method 'plasticity', which "
                "needs an environment written in JAX, with one integer as its action. Use the "
                "method 'memory' with model.kind=plastic."
            )
        check_encoder(self.recipe.model.encoder, env.observation)
        return PlasticAgent(self.recipe, env, env.actions.count, self.dtype)

    @cached_property
    def updates(self) -> PlasticityTrainer:
        """The trainer, which is the same for every generation."""
        return PlasticityTrainer(self.recipe, self.env, self.agent)

    def initial_state(self, key: jax.Array) -> State:
        return self.updates.initial_state(key)

    def trainer(self, experience: Experience, seed: Seed) -> PlasticityTrainer:
        kind = self.recipe.model.kind
        if self.recipe.algorithm.mode == "online" and kind not in ("plastic", "none"):
            events.warn(
                f"model.kind={kind} has no traces, so online its gradients reach back no step. "
                "With algorithm.mode=episodic they reach back through the episode."
            )
        return self.updates

    def acting(self, greedy: bool) -> Policy:
        agent = self.agent

        def initial_carry(count: int) -> Tree:
            return {"begun": jnp.zeros(count, bool), "memory": agent.empty_memory(count)}

        def step(params: Tree, carry: Tree, seen: Tree) -> tuple[Tree, Categorical, jax.Array]:
            # The first carry is made without the parameters, which hold the starting memory.
            begun = carry["begun"]
            starting = agent.starting_memory(params, begun.shape[0])
            memory, policy, value = agent.step(
                params, where_rows(begun, carry["memory"], starting), seen
            )
            return {"begun": jnp.ones_like(begun), "memory": memory}, policy, value

        def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            carry, policy, _ = step(params, carry, observation)
            return policy.mode() if greedy else policy.sample(key), carry

        description = (
            f"{self.describe()}\n\nThe settings of task and model have the SHA-256 "
            f"`{self.recipe.configuration_sha256()}`."
        )
        return Policy(
            act, initial_carry, self.env.observation, description, lambda *now: step(*now)[1:]
        )
