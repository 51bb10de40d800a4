"""What a learner may ask to learn from: rollouts, or a replay."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from sparring.data.tables.settings import TableData
from sparring.methods.onpolicy.budget import Budgeted, smoke_budget, spend_budget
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
    """Asks for `Replayed` steps, drawn from the line's newest ones and from its data."""

    capacity: PositiveInt = 100_000
    """The most steps of its own that the line draws from, and the most from its data."""
    megabytes: PositiveInt = 512
    """Lowers the capacity to what fits in this much memory."""
    steps: PositiveInt = 16
    """Steps of each environment in one of the `train.steps` rounds."""
    updates: PositiveInt = 16
    """Batches that are learned from in each round."""
    batch_size: PositiveInt = 128
    """Transitions in a batch."""
    horizon: PositiveInt = 1
    """The most consecutive steps that are joined into one transition."""
    warmup: NonNegativeInt = 1000
    """Until the line has this many steps of its own, it learns only from data, if there is any."""
    data_updates: PositiveInt | None = None
    """Batches that a generation learns from data alone. By default the data's size decides."""

    @model_validator(mode="after")
    def _can_warm_up(self) -> Self:
        if self.warmup > self.capacity:
            raise SettingError(
                "warmup", f"the replay holds only {self.capacity}. Use a smaller one"
            )
        return self


class ReplayTrain(Budgeted):
    env_steps: NonNegativeInt | None = None
    """Environment steps per generation, rounded up to whole rounds, instead of `train.steps`. With
    0 the line learns from its data alone."""


class ReplayRecipe(OnPolicyRecipe):
    """The recipe of a learner that asks for a replay. `train.batch_size` counts environments."""

    reader: ClassVar[str | None] = "sparring.data.tables.reader:TableReader"

    data: TableData = TableData()
    replay: Replay = Replay()
    train: ReplayTrain = ReplayTrain()

    @property
    def acts(self) -> bool:
        """Whether training takes steps of its own."""
        return self.env.simulates and self.train.env_steps != 0

    @property
    def rollout_steps(self) -> int:
        return self.replay.steps

    @property
    def replay_window(self) -> int:
        """This generation, and as many earlier ones of its size as fill the replay."""
        each = self.train.steps * self.train.batch_size * self.replay.steps
        return 1 + math.ceil(self.replay.capacity / each) if self.env.simulates else 0

    @model_validator(mode="after")
    def _budget_becomes_rounds(self) -> Self:
        if self.train.env_steps == 0 and not self.ingests:
            problem = "without steps there is nothing to learn from. Raise it, or add data.sources"
            raise SettingError("train.env_steps", problem)
        spend_budget(self, self.replay.steps)
        return self

    @model_validator(mode="after")
    def _batches_can_be_split(self) -> Self:
        if self.replay.batch_size % (parts := self.train.accumulate):
            raise SettingError("replay.batch_size", f"use a multiple of train.accumulate={parts}")
        return self

    def smoke_overrides(self) -> dict[str, Any]:
        small = {"replay.capacity": 256, "replay.steps": 4, "replay.updates": 2, "replay.warmup": 0}
        values = super().smoke_overrides() | small | {"replay.data_updates": 8}
        return smoke_budget(self.train, values, small["replay.steps"])
