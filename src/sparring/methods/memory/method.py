"""The method `memory`: an actor-critic with interchangeable memory, trained by PPO or A2C."""

from abc import abstractmethod
from functools import cached_property
from typing import TypeVar

import jax
import jax.numpy as jnp

from sparring.envs.compiled import CompiledEnvironment
from sparring.envs.spaces import limits
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.learner.transforms import require_selected
from sparring.methods.base import Experience, Policy
from sparring.methods.memory.learning import Learner
from sparring.methods.memory.settings import ActorCriticRecipe, MemoryRecipe
from sparring.methods.memory.trainers import CompiledTrainer, HostTrainer
from sparring.methods.onpolicy.method import OnPolicyMethod
from sparring.networks.agent import ActorCritic
from sparring.networks.encoders import check_encoder
from sparring.networks.units import Units
from sparring.seeds import Seed

R = TypeVar("R", bound=ActorCriticRecipe)
_LARGEST = float(jnp.finfo(jnp.float32).max)


class ActorCriticMethod(OnPolicyMethod[R]):
    """What `memory` and `ppo` share."""

    reads_masks = True

    @property
    @abstractmethod
    def network(self) -> ActorCritic: ...

    @property
    def units(self) -> Units:
        return Units.of(self.env, self.recipe.spaces_version)

    @cached_property
    def learner(self) -> Learner:
        return Learner(self.recipe, self.network)

    def initial_state(self, key: jax.Array) -> State:
        params = self.network.initial_params(key, self.env.observation)
        memory = {"memory": self.network.initial_memory(1)}
        require_selected(self.recipe.train.transforms.state, memory, "train.transforms.state")
        return State(params, self.learner.optimiser.init(params))

    def trainer(self, experience: Experience, seed: Seed) -> Trainer:
        if isinstance(self.env, CompiledEnvironment):
            return CompiledTrainer(self.recipe, self.env, self.network, self.learner)
        return HostTrainer(self.recipe, self.env, self.network, self.learner, seed)

    def acting(self, greedy: bool) -> Policy:
        network, actions = self.network, self.env.actions

        def act(params: Tree, memory: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
            memory, policy, _ = network.act(params, memory, observation)
            action = policy.mode() if greedy else policy.sample(key)
            if (bounds := limits(actions)) is not None:
                action = jnp.clip(action, *bounds.clip(-_LARGEST, _LARGEST).astype("float32"))
            return action, memory

        def appraise(params: Tree, memory: Tree, observation: Tree) -> tuple[Tree, jax.Array]:
            return network.act(params, memory, observation)[1:]

        return Policy(act, network.initial_memory, self.env.observation, self.describe(), appraise)


class MemoryMethod(ActorCriticMethod[MemoryRecipe]):
    @cached_property
    def network(self) -> ActorCritic:
        check_encoder(self.recipe.model.encoder, self.env.observation)
        return ActorCritic(
            self.recipe.model, self.env.actions, self.dtype, self.env.masked, self.units
        )
