"""What a learner may ask to learn from: rollouts, or a replay."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from sparring.data.tables.settings import TableData
from sparring.envs.settings import EnvSettings
from sparring.methods.onpolicy.budget import Budgeted, smoke_budget, spend_budget
from sparring.methods.onpolicy.settings import EvaluateEpisodes, OnPolicyRecipe
from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.judging import LOGGED, TO_JUDGE, Judging
from sparring.recipe.sections.scorer import Scored

MOST_SEGMENTS = 64
"""The most segments of the episode log that a generation reads."""


@dataclass(frozen=True)
class Rollouts:
    """A `Learner` asks for this to learn once from each new rollout, which it gets as a
    `Gathered`."""

    steps: int
    """Each environment takes this many steps in a rollout."""
    chunks: int = 1
    """The equal pieces of a rollout, with each of which the agent's memory is stored."""
    final_observations: bool = True
    """Whether to keep where each action led, which doubles the size of a rollout of images."""
    overlap: bool = False
    """Whether host environments step while devices act and learn. A rollout may then come from the
    policy before the last update."""


class Replay(Settings):
    """The `replay` section. A `Learner` asks for it to learn from `Replayed` steps.

    They are drawn from the line's newest steps and from its data.
    """

    capacity: PositiveInt = 100_000
    """The replay holds at most this many of the line's own steps, and as many from its data."""
    megabytes: PositiveInt = 512
    """The capacity is lowered to what fits in this many megabytes."""
    steps: PositiveInt = 16
    """Each environment takes this many steps in one of the `train.steps` rounds."""
    updates: PositiveInt = 16
    """Each round learns from this many batches."""
    batch_size: PositiveInt = 128
    """A batch has this many transitions."""
    horizon: PositiveInt = 1
    """Up to this many consecutive steps are joined into one transition. Logged choices, and
    the logs of a line in production, stay apart."""
    warmup: NonNegativeInt = 1000
    """Until the line has this many steps of its own, it learns only from data, if there is any."""
    data_updates: PositiveInt | None = None
    """A generation that learns from data alone uses this many batches. By default the data's size
    decides."""

    @model_validator(mode="after")
    def _can_warm_up(self) -> Self:
        if self.warmup > self.capacity:
            raise SettingError(
                "warmup", f"the replay holds only {self.capacity}. Use a smaller one"
            )
        return self


class ReplayTrain(Budgeted):
    env_steps: NonNegativeInt | None = None
    """Each generation takes this many environment steps, rounded up to whole rounds. It replaces
    `train.steps`. With 0 the line learns from its data alone."""


class ReplayEvaluate(Scored, EvaluateEpisodes):
    """A scorer, if there is one, judges in the simulator's place."""

    @property
    def judging(self) -> Judging | None:
        by_logs = self.gate.kind == LOGGED.name or self.gate.min_probability
        return LOGGED if by_logs and not self.command else super().judging

    @property
    def info_scores(self) -> list[str]:
        return [] if self.command else super().info_scores

    @property
    def recorded_fields(self) -> tuple[str, ...] | None:
        return None if self.command else super().recorded_fields

    def check_off_policy(self) -> None:
        try:
            for key in ("env", "info", "max_steps"):
                if getattr(self, key):
                    raise SettingError(key, "the off-policy gate plays no episodes. Remove it")
            if self.actions == "both":
                raise SettingError("actions", "the off-policy gate scores greedy ones. Remove it")
            self.check(LOGGED, ["return"])
        except SettingError as error:
            raise SettingError(f"evaluate.{error.key}", str(error)) from error

    def check_in_recipe(
        self, judging: Judging, scores: list[str], env: EnvSettings | None = None
    ) -> None:
        if self.command:
            if key := "env" if self.env else "info" if self.info else None:
                raise SettingError(f"evaluate.{key}", "a scorer does not read it. Remove it")
            return
        if env is None or env.simulates:
            super().check_in_recipe(judging, scores, env)
            return
        asked = {key: getattr(self, key) for key in ("floors", "metrics", "env", "info")}
        asked["gate.kind"] = self.gate.kind not in ("auto", "always")
        asked |= {"gate.score": self.gate.score, "gate.bounds": self.gate.bounds}
        if key := next((key for key, value in asked.items() if value), None):
            problem = f"nothing gives this line a score. Remove it, or {TO_JUDGE}"
            raise SettingError(f"evaluate.{key}", problem)


class ReplayRecipe(OnPolicyRecipe):
    """The recipe of a learner that asks for a replay. `train.batch_size` counts environments."""

    reader: ClassVar[str | None] = "sparring.data.tables.reader:TableReader"
    needs_simulator: ClassVar[bool] = False

    data: TableData = TableData()
    replay: Replay = Replay()
    """This section sets the size of the replay, and how often it is learned from."""
    train: ReplayTrain = ReplayTrain()
    evaluate: ReplayEvaluate = ReplayEvaluate()

    @property
    def judged_off_policy(self) -> bool:
        """Whether the gate estimates scores from logged decisions, instead of playing."""
        wanted = not self.env.simulates or self.evaluate.gate.kind == LOGGED.name
        columns = self.data.columns
        whole = columns and (columns.episode or not columns.next_observation)
        known = self.production or (columns and columns.probability and whole)
        return bool(wanted and known and not self.evaluate.command)

    @property
    def holds_out_rows(self) -> bool:
        """Whether rows are kept from training for the gate. None are if they decide nothing."""
        gate = self.evaluate.gate
        decides = gate.kind != "always" or self.evaluate.floors
        return bool(self.judged_off_policy and decides and (self.production or gate.bounds))

    @model_validator(mode="after")
    def _gate_names_a_score(self) -> Self:
        if self.judged_off_policy:
            self.evaluate.check_off_policy()
        elif self.evaluate.judging is LOGGED:
            key = "kind" if self.evaluate.gate.kind == LOGGED.name else "min_probability"
            raise SettingError(
                f"evaluate.gate.{key}",
                "the off-policy gate needs `production`, or whole episodes with "
                "data.columns.probability. Beside a simulator it also needs gate.kind: off-policy",
            )
        else:
            return super()._gate_names_a_score()  # type: ignore[operator]
        return self

    @property
    def acts(self) -> bool:
        """Whether training takes steps of its own."""
        return self.env.simulates and self.train.env_steps != 0

    @property
    def rollout_steps(self) -> int:
        return self.replay.steps

    @property
    def replay_lasts(self) -> bool:
        return True

    @property
    def replay_window(self) -> int:
        """How many generations back the replay may lie, with room for nights that add no steps."""
        return 2 * MOST_SEGMENTS if self.env.simulates else 0

    @model_validator(mode="after")
    def _can_do_without_a_simulator(self) -> Self:
        if self.env.simulates:
            return self
        if not self.ingests:
            raise SettingError("data.sources", "without a simulator the line needs logs. Name them")
        if self.train.env_steps or self.collects:
            key = "collect.episodes" if self.collects else "train.env_steps"
            raise SettingError(
                key, "there is no simulator to act in. Remove it, or name one in env"
            )
        if self.sweep and not self.evaluate.command:
            raise SettingError("sweep", f"nothing can rank its trials. First {TO_JUDGE}")
        return self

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
