"""The base of the on-policy methods."""

import sys
from abc import abstractmethod
from contextlib import closing
from functools import cached_property
from typing import Any, TypeVar

import jax.numpy as jnp

from sparring.envs.base import Environment
from sparring.errors import InputError
from sparring.learner.state import Tree
from sparring.methods.base import Experience, Method, Policy, Shard
from sparring.methods.onpolicy.episodes import Player
from sparring.methods.onpolicy.recording import record
from sparring.methods.onpolicy.referee import PolicyReferee
from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.seeds import Seed

R = TypeVar("R", bound=OnPolicyRecipe)


class OnPolicyMethod(Method[R]):
    """Gives evaluation, play and recording to a subclass that defines `initial_state`, `trainer`
    and `acting`."""

    @abstractmethod
    def acting(self, greedy: bool) -> Policy:
        """The policy that takes the likeliest action, or the one that samples."""

    @cached_property
    def env(self) -> Environment:
        """The environment that training acts in."""
        return self._build_env(testing=False)

    @cached_property
    def test_env(self) -> Environment:
        return self._build_env(testing=True)

    @property
    def dtype(self) -> Any:
        """The type that networks compute in."""
        return jnp.dtype(self.recipe.train.precision)

    def describe(self) -> str:
        """The environment's part of `Policy.description`."""
        env = self.env
        return (
            f"Acts in `{self.recipe.env.name}`. {env.description}\n\n"
            f"An action is {env.actions.describe()}. Start each episode with a new carry."
        )

    def policy(self) -> Policy:
        return self.acting(greedy=self.recipe.evaluate.actions != "sampled")

    def referee(self, experience: Experience) -> PolicyReferee:
        return PolicyReferee(self.recipe, self.test_env, self.acting)

    def collect(self, params: Tree, shard: Shard) -> dict[str, Any]:
        collect = self.recipe.collect
        policy = self.acting(greedy=collect.actions == "greedy")
        with closing(Player(policy, self.env, self.recipe)) as player:
            return record(player, params, shard.share(collect.episodes, collect.shards), shard)

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        if options:
            raise InputError(
                f"An agent of the method '{self.recipe.method}' plays alone and takes no options, "
                f"but got: {', '.join(options)}."
            )
        with closing(PolicyReferee(self.recipe, self.test_env, self.acting)) as referee:
            return referee.play(params, seed, lambda text: print(text, file=sys.stderr))

    def _build_env(self, testing: bool) -> Environment:
        return self.recipe.env.build_for_line(self.recipe.seed, testing)
