"""What a learner may ask to learn from: rollouts, or a replay."""

import math
from dataclasses import dataclass
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.recipe.base import SettingError, Settings


@dataclass(frozen=True)
class Rollouts:
    """Asks for each new rollout once, as a `Gathered`."""

    steps: int
    """Of each environment."""
    chunks: int = 1
    """The equal pieces of a rollout, with each of which the agent's memory is stored."""
    final_observations: bool = True
    """Whether to keep where each action led, which doubles the size of a rollout of images."""


class Replay(Settings):
    """Asks for `Transitions` that are drawn uniformly from the line's newest steps."""

    capacity: PositiveInt = 100_000
    """The most transitions that are drawn from, rounded up to a multiple of `train.batch_size`."""
    steps: PositiveInt = 16
    """Steps of each environment in one of the `train.steps` rounds."""
    updates: PositiveInt = 16
    """Batches that are learned from in each round."""
    batch_size: PositiveInt = 128
    """Transitions in a batch."""
    warmup: NonNegativeInt = 1000
    """Nothing is learned until the replay holds this many transitions."""

    @model_validator(mode="after")
    def _can_warm_up(self) -> Self:
        if self.warmup > self.capacity:
            raise SettingError(
                "warmup", f"the replay holds only {self.capacity}. Use a smaller one"
            )
        return self


class ReplayRecipe(OnPolicyRecipe):
    """The recipe of a learner that asks for a replay. `train.batch_size` counts environments."""

    replay: Replay = Replay()

    @property
    def replay_window(self) -> int:
        """This generation, and as many earlier ones of its size as fill the replay."""
        each = self.train.steps * self.train.batch_size * self.replay.steps
        return 1 + math.ceil(self.replay.capacity / each)

    @model_validator(mode="after")
    def _batches_can_be_split(self) -> Self:
        if self.replay.batch_size % (parts := self.train.accumulate):
            raise SettingError("replay.batch_size", f"use a multiple of train.accumulate={parts}")
        return self

    def smoke_overrides(self) -> dict[str, Any]:
        small = {"replay.capacity": 256, "replay.steps": 4, "replay.updates": 2, "replay.warmup": 0}
        return super().smoke_overrides() | small
