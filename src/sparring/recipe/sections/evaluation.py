"""The `evaluate` section: who a challenger meets, and what promotes it."""

import math
from collections.abc import Collection
from statistics import NormalDist
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.metrics import GAME_FIELDS, Metric

RefereeKind = Literal["match", "episode", "metric"]
GateKind = Literal["auto", "sequential", "paired", "metric", "no-worse", "threshold", "always"]

CHAMPION = "champion"
"""The score that holds the share of wins against the champion."""
ENGINE_PREFIX = "gtp:"

_GATES: dict[RefereeKind, tuple[GateKind, ...]] = {  # The first is what `auto` means.
    "match": ("sequential", "no-worse", "threshold", "always"),
    "episode": ("paired", "no-worse", "threshold", "always"),
    "metric": ("metric", "no-worse", "threshold", "always"),
}
_JUDGED_BY = {"match": "two-player games", "episode": "episodes", "metric": "held-out data"}


class Gate(Settings):
    kind: GateKind = "auto"
    pairs: PositiveInt = 200
    """The most pairs that the gate plays: colour-swapped games, or episodes on one seed."""
    batch: PositiveInt = 20
    """Pairs that are played side by side."""
    alpha: float = Field(0.05, gt=0, le=0.5)
    """How often the sequential and paired gates may promote a challenger that is no better."""
    threshold: float = 0.55
    """For `kind: threshold`: the least share of points or mean score; the most, for a metric."""
    score: str | None = None
    """The score that is compared, where a method gives several."""
    lower_is_better: bool = False
    """For an episode's score such as a cost."""
    margin: NonNegativeFloat = 0.0
    """The least gain that counts; for `kind: no-worse`, the greatest loss that does not."""

    @property
    def hurdle(self) -> float:
        """What the challenger's gain must be shown to exceed."""
        return -self.margin if self.kind == "no-worse" else self.margin

    @property
    def boundary(self) -> float:
        """The z-score that promotes at the last look; earlier looks ask for more."""
        return -NormalDist().inv_cdf(self.alpha / 2)


class Floor(Settings):
    """A bound that a challenger must keep, whatever the gate says."""

    score: str
    under: float | None = None
    """Bounds the share of episodes that score under this value, instead of the mean."""
    at_least: float | None = None
    at_most: float | None = None

    @model_validator(mode="after")
    def _can_fail_and_can_hold(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise SettingError("score", f"the floor on '{self.score}' needs at_least or at_most")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise SettingError("at_least", f"{self.at_least} is above at_most, {self.at_most}")
        return self


class Evaluate(Settings):
    """A method's subclass sets the class variables, so that `check` finds what cannot apply."""

    referee: ClassVar[RefereeKind | None] = None
    scores: ClassVar[tuple[str, ...] | None] = None
    """What an episode or metric referee reports; None if only running it can tell."""
    players: ClassVar[tuple[str, ...] | None] = None
    """A match referee's built-in opponents. With `gtp:` among them, engines may play too."""
    record_fields: ClassVar[tuple[str, ...] | None] = None
    """What the referee's records can hold, if it overrides `records`."""

    gate: Gate = Gate()
    floors: list[Floor] = []
    metrics: list[Metric] = []
    """Measurements that are stored with each evaluation. No gate reads them."""
    opponents: list[str] = []
    """Fixed opponents in two-player games."""
    pairs: PositiveInt = 20
    """Pairs against each fixed opponent and earlier champion; for one agent, episodes to score."""
    past_champions: NonNegativeInt = 2
    stall_after: PositiveInt = 5
    """This many rejections in a row are flagged as a stall."""

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        for index, name in enumerate(self.opponents):
            if name in self.opponents[:index]:
                raise SettingError(f"opponents.{index}", f"'{name}' is listed twice")
        if self.referee is not None:
            self.check(self.referee, self.scores)
        return self

    @model_validator(mode="after")
    def _metrics_can_be_taken(self) -> Self:
        known = GAME_FIELDS if self.referee == "match" else self.record_fields or self.scores
        for index, metric in enumerate(self.metrics):
            if metric in self.metrics[:index]:
                raise SettingError(f"metrics.{index}", f"'{metric.label}' is listed twice")
            if known and (unknown := [name for name in metric.reads if name not in known]):
                raise SettingError(
                    f"metrics.{index}",
                    f"this method's records have no field '{unknown[0]}'. "
                    f"They have: {', '.join(known)}",
                )
        return self

    def gate_kind(self, referee: RefereeKind) -> GateKind:
        return _GATES[referee][0] if self.gate.kind == "auto" else self.gate.kind

    def check(self, referee: RefereeKind, scores: Collection[str] | None = None) -> None:
        """Raises `SettingError` for a setting that this kind of referee cannot apply."""
        if self.gate_kind(referee) not in _GATES[referee]:
            raise SettingError(
                "gate.kind",
                f"'{self.gate.kind}' cannot judge by {_JUDGED_BY[referee]}, as this method does. "
                f"Use one of: auto, {', '.join(_GATES[referee])}",
            )
        fewest = math.ceil(self.gate.boundary**2)
        tested = referee != "metric" and self.gate.kind not in ("threshold", "always")
        self._check_margin(referee, tested)
        if tested and self.gate.pairs < fewest:
            raise SettingError(
                "gate.pairs",
                f"with {self.gate.pairs}, even a challenger that wins every pair is rejected at "
                f"alpha {self.gate.alpha:g}. Use {fewest} or more",
            )
        if referee == "match":
            self._check_match()
            scores = [*self.opponents, CHAMPION]
        elif self.opponents:
            raise SettingError("opponents", "this method's agent acts alone. Remove the opponents")
        elif self.gate.score is not None:
            _check_score("gate.score", self.gate.score, scores)
        for index, floor in enumerate(self.floors):
            _check_floor(f"floors.{index}", floor, referee, scores)

    def _check_margin(self, referee: RefereeKind, tested: bool) -> None:
        gate = self.gate
        if gate.margin and gate.kind in ("threshold", "always"):
            raise SettingError("gate.margin", f"the gate '{gate.kind}' has none. Remove it")
        if tested and gate.kind == "no-worse" and not gate.margin:
            raise SettingError(
                "gate.margin",
                "no sample can show that two agents are exactly equal. Give the greatest loss "
                "that you accept, in the score's units",
            )
        if referee == "match" and gate.margin >= 0.5:
            raise SettingError(
                "gate.margin", "it is a share of the points beyond half. Use under 0.5"
            )
        if gate.lower_is_better and referee == "match":
            raise SettingError("gate.lower_is_better", "games are judged by who wins. Remove it")

    def _check_match(self) -> None:
        if self.gate.score is not None:
            raise SettingError("gate.score", "games are judged by who wins them. Remove this key")
        if self.gate.kind == "threshold":
            _check_share("gate.threshold", self.gate.threshold)
        for index, name in enumerate(self.opponents):
            is_engine = name.startswith(ENGINE_PREFIX)
            if is_engine and not name.removeprefix(ENGINE_PREFIX).strip():
                raise SettingError(f"opponents.{index}", "give the engine's command after 'gtp:'")
            if self.players and (ENGINE_PREFIX if is_engine else name) not in self.players:
                known = ", ".join(self.players).replace(ENGINE_PREFIX, f"{ENGINE_PREFIX}COMMAND")
                raise SettingError(
                    f"opponents.{index}", f"there is no opponent '{name}'. Use one of: {known}"
                )


def _check_floor(
    key: str, floor: Floor, referee: RefereeKind, scores: Collection[str] | None
) -> None:
    _check_score(f"{key}.score", floor.score, scores)
    if floor.under is not None and referee != "episode":
        raise SettingError(
            f"{key}.under",
            f"it counts episodes, and this method is judged by {_JUDGED_BY[referee]}. Remove it",
        )
    if referee == "match" or floor.under is not None:
        _check_share(f"{key}.at_least", floor.at_least)
        _check_share(f"{key}.at_most", floor.at_most)


def _check_score(key: str, name: str, scores: Collection[str] | None) -> None:
    if scores is not None and name not in scores:
        raise SettingError(key, f"there is no score '{name}'. Use one of: {', '.join(scores)}")


def _check_share(key: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise SettingError(key, f"{value:g} is not a share. Use 0 to 1, such as 0.9 for 90%")
