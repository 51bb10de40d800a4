"""The method `metagradient`."""

from functools import cached_property

import jax

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.spaces import Discrete
from sparring.learner.state import State, Tree
from sparring.methods.base import Experience, Policy
from sparring.methods.metagradient.agent import MetaAgent
from sparring.methods.metagradient.settings import MetaGradientRecipe
from sparring.methods.metagradient.trainer import MetaGradientTrainer
from sparring.methods.onpolicy.method import OnPolicyMethod
from sparring.reporting import events


class MetaGradient(OnPolicyMethod[MetaGradientRecipe]):
    @cached_property
    def agent(self) -> MetaAgent:
        env = self.env
        if not (
            env.compiled
            and isinstance(env.actions, Discrete)
            and isinstance(env.observation, jax.ShapeDtypeStruct)
        ):
            raise InputError(
                f"env.name={self.recipe.env.name} does not suit the method 'metagradient', which "
                "needs an environment written in JAX, with one array as its observation and one "
                "integer as its action. Use snake, discounting-chain, or the method 'memory'."
            )
        return MetaAgent(self.recipe, env, self.dtype)

    @cached_property
    def updates(self) -> MetaGradientTrainer:
        """The trainer, which is the same for every generation."""
        return MetaGradientTrainer(self.recipe, self.env, self.agent)

    def initial_state(self, key: jax.Array) -> State:
        return self.updates.initial_state(key)

    def trainer(self, experience: Experience, seed: Seed) -> MetaGradientTrainer:
        recipe, meta = self.recipe, self.recipe.meta
        section, judge = ("bmg", meta.bmg) if meta.algorithm == "bmg" else ("outer", meta.outer)
        # The critic shares no weights with the actor; only a clipped norm ties their steps.
        if "value_weight" in recipe.learned and not (judge.value_weight or recipe.train.clip_norm):
            events.warn(
                "meta.learn has value_weight, but its meta-gradient is zero while "
                f"meta.{section}.value_weight is 0."
            )
        return self.updates

    def acting(self, greedy: bool) -> Policy:
        agent = self.agent

        def act(params: Tree, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            policy = agent.policy(params, observation, params.get("discount"))
            return policy.mode() if greedy else policy.sample(key), carry

        def distribution_and_value(
            params: Tree, carry: Tree, observation: Tree
        ) -> tuple[Tree, Tree]:
            # Only an actor that reads the learned discount has it among its parameters.
            discount = params.get("discount")
            policy = agent.policy(params, observation, discount)
            critic = self.recipe.model.critic
            if discount is None and (critic.exact or critic.discount_embedding):
                if "discount" in self.recipe.learned:
                    return policy, None
                discount = self.recipe.algorithm.discount
            return policy, agent.value("critic", params, observation, discount)

        return Policy(
            act, lambda count: (), self.env.observation, self.describe(), distribution_and_value
        )
