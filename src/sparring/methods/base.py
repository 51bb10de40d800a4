"""What a method offers the loop. Users add their own through the `sparring.methods` entry point."""

import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import jax

from sparring.acting.episodes import Policy
from sparring.arena.referees import Referee
from sparring.errors import InputError
from sparring.experience.base import Experience, Shard
from sparring.learner.state import State, Tree
from sparring.learner.stopwatch import Stopwatch
from sparring.learner.trainer import Trainer
from sparring.recipe.schema import Recipe
from sparring.seeds import Seed

R = TypeVar("R", bound=Recipe)

_SAMPLED_EPISODES = 64


@dataclass(frozen=True)
class Estimate:
    """What `sparring bench` learns from a sample of collection."""

    summary: dict[str, Any] = field(default_factory=dict)
    """Of the episodes that were written, as from `collect`."""
    seconds: dict[str, float] = field(default_factory=dict)
    """For a whole generation's `collect` and, if the method can tell, its `evaluate`."""
    figures: dict[str, Any] = field(default_factory=dict)
    """Printed as they are."""


class Method(ABC, Generic[R]):
    def __init__(self, recipe: R) -> None:
        self.recipe = recipe

    @abstractmethod
    def initial_state(self, key: jax.Array) -> State:
        """Generation 0. Pure: it is also traced to learn a checkpoint's shapes."""

    def adopt_data(self, state: State, experience: Experience) -> State:
        """Puts what is computed once from the data, such as statistics, into generation 0."""
        return state

    def collect(self, params: Tree, shard: Shard) -> dict[str, Any]:
        """Writes episodes to `shard.out`; the summary has at least `episodes` and `steps`."""
        raise InputError(f"The method '{self.recipe.method}' does not collect episodes.")

    def estimate(self, params: Tree, shard: Shard, seconds: float) -> Estimate:
        """Collects a sample, if it can in about `seconds`, and scales its cost to all shards."""
        scale = float(self.recipe.collect.shards)

        def sampled(total: int, part: int) -> int:
            nonlocal scale
            scale = total / min(part, _SAMPLED_EPISODES)
            return min(part, _SAMPLED_EPISODES)

        with Stopwatch() as watch:
            summary = self.collect(params, replace(shard, sampled=sampled))
        return Estimate(summary, {"collect": scale * watch.working})

    @abstractmethod
    def trainer(self, experience: Experience, seed: Seed) -> Trainer: ...

    @abstractmethod
    def policy(self) -> Policy: ...

    @abstractmethod
    def referee(self, experience: Experience) -> Referee: ...

    def play(self, params: Tree, seed: Seed, options: dict[str, str]) -> dict[str, Any]:
        """`sparring play`: a game or an episode, shown on standard error. Returns its outcome."""
        raise InputError(f"The method '{self.recipe.method}' has nothing to play in a terminal.")

    def serve_gtp(self, params: Tree, name: str) -> None:
        """`sparring gtp`: answers the Go Text Protocol on standard input and output."""
        raise InputError(f"{name} was trained by '{self.recipe.method}' and does not play Go.")


def build_method(recipe: Recipe) -> Method[Any]:
    method: Method[Any] = pkgutil.resolve_name(recipe.implementation)(recipe)
    return method
