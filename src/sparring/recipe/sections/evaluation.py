"""The `evaluate` section: who a challenger meets, and what promotes it."""

import math
from collections.abc import Collection
from statistics import NormalDist
from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.judging import GATE_KINDS, Judging, as_judging
from sparring.recipe.sections.metrics import GAME_FIELDS, Metric

CHAMPION = "champion"
"""The score that holds the share of wins against the champion."""
ENGINE_PREFIX = "gtp:"

_GAME_PAIRS = 200
_RARE = 0.01
"""The share of episodes with a disaster that the gate looks for by default."""


def clean_episodes(share: float, alpha: float) -> int:
    """So many episodes without a failure show that failures are rarer than `share`."""
    return math.ceil(math.log(alpha) / math.log1p(-share))


class Gate(Settings):
    kind: str = Field("auto", examples=list(GATE_KINDS))
    """This chooses the [kind of gate](promotion.md#kinds-of-gate), which is the test that a
    challenger must pass. With `auto` the method chooses."""
    pairs: PositiveInt | None = None
    """The gate plays at most this many pairs. A pair is two games with the colours swapped, or two
    episodes from one seed. The default is 200 for games. For episodes it is enough to meet a
    disaster that comes once in 100, which is 300 at the default `alpha`."""
    batch: PositiveInt = 20
    """This many pairs are played side by side. On an accelerator, self-play plays all of a match's
    pairs at once."""
    alpha: float = Field(0.05, gt=0, le=0.5)
    """The gate promotes a challenger that is no better with at most this probability."""
    threshold: float = 0.55
    """With `kind: threshold`, a challenger's share of points or mean score must reach this value.
    Where lower is better, it must not exceed it."""
    score: str | None = None
    """The gate compares this score, where a method gives several. Games have no scores to choose
    from."""
    lower_is_better: bool = False
    """Set this if the compared score of an episode is a cost."""
    margin: NonNegativeFloat = 0.0
    """A gain must exceed this to count. With `kind: no-worse`, it is the greatest loss that is
    accepted."""
    bounds: list[float] | None = None
    """No episode can ever score outside `[lowest, highest]`. Knowing that, the gate may promote
    before it has played every pair. A score named `success` has `[0, 1]`. The off-policy gate needs
    bounds, and for single decisions takes `production.reward.bounds` by default."""
    one_episode: bool = False
    """Set this if the environment fixes its seed on purpose, so that a gain in its one episode is
    enough."""
    min_probability: float | None = Field(None, gt=0, le=0.5)
    """The controller that wrote your own logs gives every legal action at least this probability.
    Declaring it lets the off-policy gate show a gain from
    [fewer rows](judging.md#get-more-from-your-rows)."""

    @property
    def game_pairs(self) -> int:
        return self.pairs or _GAME_PAIRS

    @property
    def episode_pairs(self) -> int:
        return self.pairs or math.ceil(clean_episodes(_RARE, self.alpha) / 20) * 20

    @property
    def compares(self) -> bool:
        """Whether the verdict depends on how the champion does."""
        return self.kind not in ("threshold", "always")

    @property
    def hurdle(self) -> float:
        """What the challenger's gain must be shown to exceed."""
        return -self.margin if self.kind == "no-worse" else self.margin

    @property
    def boundary(self) -> float:
        """The z-score that promotes at the last look; earlier looks ask for more."""
        return -NormalDist().inv_cdf(self.alpha / 2)

    @model_validator(mode="after")
    def _bounds_are_a_range(self) -> Self:
        if self.bounds is not None and (len(self.bounds) != 2 or self.bounds[0] >= self.bounds[1]):
            raise SettingError("bounds", "give the lowest score, then the highest, as in [0, 500]")
        return self


class Floor(Settings):
    """A bound that a challenger must keep, whatever the gate says."""

    score: str
    """The floor bounds this score. In games it names an opponent, and bounds the share of wins
    against it."""
    under: float | None = None
    """With this key, the floor bounds the share of episodes that score under this value, instead of
    the mean."""
    at_least: float | None = None
    """A challenger with a lower value is rejected."""
    at_most: float | None = None
    """A challenger with a higher value is rejected."""
    episodes: Annotated[int, Field(gt=0, le=2**20)] | None = None
    """A share is judged on at least this many episodes, up to 1,048,576. By default there are
    enough for the floor to hold although two of them fail."""

    @property
    def room(self) -> float:
        """For a floor on a share: how many of the episodes may go against it, as a share."""
        return min(1 - (self.at_least or 0), 1 if self.at_most is None else self.at_most)

    @model_validator(mode="after")
    def _can_fail_and_can_hold(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise SettingError("score", f"the floor on '{self.score}' needs at_least or at_most")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise SettingError("at_least", f"{self.at_least} is above at_most, {self.at_most}")
        return self


class Evaluate(Settings):
    """The `evaluate` section, which says how a challenger is scored and judged.

    A method's subclass sets the class variables, so that `check` finds keys that cannot apply.
    """

    referee: ClassVar[Judging | str | None] = None
    """The `judged_by` of the method's referee."""
    scores: ClassVar[tuple[str, ...] | None] = None
    """What an episode or metric referee reports; None if only running it can tell."""
    players: ClassVar[tuple[str, ...] | None] = None
    """A match referee's built-in opponents. With `gtp:` among them, engines may play too."""
    record_fields: ClassVar[tuple[str, ...] | None] = None
    """What the referee's records can hold, if it overrides `records`."""
    held_out_reader: ClassVar[str] = "sparring.methods.external.reader:HeldOutReader"
    """`module:Class` of the `Reader` for `held_out_sources`."""

    gate: Gate = Gate()
    """This section sets the test that a challenger must pass against the champion."""
    floors: list[Floor] = []
    """A challenger must keep these [bounds](promotion.md#floors), whatever the gate says."""
    metrics: list[Metric] = []
    """These measurements are stored with each evaluation. No gate reads them."""
    opponents: list[str] = []
    """In two-player games, each challenger also meets these fixed opponents: `random`, `greedy` or
    `gtp:COMMAND`."""
    pairs: PositiveInt = 20
    """An agent that acts alone is scored on this many episodes. In games, this many pairs are
    played against each fixed opponent and earlier champion."""
    past_champions: NonNegativeInt = 2
    """In games, a challenger also meets this many of the champions before the present one."""
    collapse: Annotated[float, Field(gt=0)] | None = 0.75
    """A challenger that has lost this share of what its parent had learned is
    [not trained on](promotion.md#a-bad-night). With null, no challenger counts as collapsed."""
    stall_after: PositiveInt = 5
    """This many rejections in a row are flagged as a stall."""

    @property
    def judging(self) -> Judging | None:
        """What the method's referee can do, or None if the class does not say."""
        return None if self.referee is None else as_judging(self.referee)

    @property
    def held_out_sources(self) -> list[str]:
        """The data that only the referee gets, as `Experience.held_out`."""
        return []

    @property
    def recorded_fields(self) -> tuple[str, ...] | None:
        """What `metrics` may read; None if only running the referee can tell."""
        return GAME_FIELDS if self.plays_games else self.record_fields or self.scores

    @property
    def plays_games(self) -> bool:
        """Whether contestants meet each other in two-player games."""
        return bool(self.judging and self.judging.plays_games)

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        for index, name in enumerate(self.opponents):
            if name in self.opponents[:index]:
                raise SettingError(f"opponents.{index}", f"'{name}' is listed twice")
        if self.judging:
            self.check(self.judging, self.scores)
            # A recipe shows the number in force. It is frozen, and a validator may not copy it.
            gate = self.gate.model_copy(update={"pairs": self.gate_pairs()})
            object.__setattr__(self, "gate", gate)
        elif self.gate.kind not in GATE_KINDS:
            raise SettingError(
                "gate.kind",
                f"there is no gate '{self.gate.kind}'. Use one of: {', '.join(GATE_KINDS)}",
            )
        return self

    @model_validator(mode="after")
    def _metrics_can_be_taken(self) -> Self:
        known = self.recorded_fields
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

    def gate_kind(self, judging: Judging) -> str:
        """The kind of gate that is in force, with `auto` resolved."""
        return judging.gates[0] if self.gate.kind == "auto" else self.gate.kind

    def gate_pairs(self) -> int:
        """The most pairs that the gate plays, with the default resolved."""
        return self.gate.game_pairs if self.plays_games else self.gate.episode_pairs

    def check(self, judging: Judging, scores: Collection[str] | None = None) -> None:
        """Raises `SettingError` for a setting that such a referee cannot apply."""
        if self.gate_kind(judging) not in judging.gates:
            raise SettingError(
                "gate.kind",
                f"'{self.gate.kind}' cannot judge by {judging.evidence}, as this method does. "
                f"Use one of: auto, {', '.join(judging.gates)}",
            )
        fewest = math.ceil(self.gate.boundary**2)
        pairs = self.gate.game_pairs if judging.plays_games else self.gate.episode_pairs
        tested = self.gate.compares and not judging.reads_data
        self._check_margin(tested or judging.estimates)
        if tested and pairs < fewest:
            raise SettingError(
                "gate.pairs",
                f"with {pairs}, even a challenger that wins every pair is rejected at alpha "
                f"{self.gate.alpha:g}. Use {fewest} or more",
            )
        if judging.estimates:
            self._check_estimates()
        elif self.gate.min_probability:
            raise SettingError(
                "gate.min_probability", "only the off-policy gate reads it. Remove it"
            )
        elif self.gate.bounds and not judging.plays_episodes:
            raise SettingError("gate.bounds", "only episodes' scores have them. Remove this key")
        if judging.plays_games:
            self._check_match()
            scores = [*self.opponents, CHAMPION]
        elif self.opponents:
            raise SettingError("opponents", "this method's agent acts alone. Remove the opponents")
        elif self.gate.score is not None:
            _check_score("gate.score", self.gate.score, scores)
        for index, floor in enumerate(self.floors):
            _check_floor(f"floors.{index}", floor, judging, scores)
            _check_episodes(f"floors.{index}.episodes", floor, self.gate.alpha)

    def _check_margin(self, tested: bool) -> None:
        gate = self.gate
        if gate.margin and not gate.compares:
            raise SettingError("gate.margin", f"the gate '{gate.kind}' has none. Remove it")
        if tested and gate.kind == "no-worse" and not gate.margin:
            raise SettingError(
                "gate.margin",
                "no sample can show that two agents are exactly equal. Give the greatest loss "
                "that you accept, in the score's units",
            )

    def _check_estimates(self) -> None:
        if self.gate.lower_is_better:
            raise SettingError(
                "gate.lower_is_better", "a higher reward is better. Log costs negated"
            )
        if self.metrics:
            raise SettingError("metrics", "the off-policy gate plays nothing to measure. Remove it")
        for index, floor in enumerate(self.floors):
            if floor.episodes:
                raise SettingError(f"floors.{index}.episodes", "the log decides them. Remove it")

    def _check_match(self) -> None:
        if self.gate.margin >= 0.5:
            raise SettingError(
                "gate.margin", "it is a share of the points beyond half. Use under 0.5"
            )
        if self.gate.lower_is_better:
            raise SettingError("gate.lower_is_better", "games are judged by who wins. Remove it")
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


def _check_floor(key: str, floor: Floor, judging: Judging, scores: Collection[str] | None) -> None:
    _check_score(f"{key}.score", floor.score, scores)
    if floor.under is not None and not judging.plays_episodes:
        raise SettingError(
            f"{key}.under",
            f"it counts episodes, and this method is judged by {judging.evidence}. Remove it",
        )
    if judging.plays_games or floor.under is not None:
        _check_share(f"{key}.at_least", floor.at_least)
        _check_share(f"{key}.at_most", floor.at_most)


def _check_episodes(key: str, floor: Floor, alpha: float) -> None:
    fewest = clean_episodes(floor.room, alpha) if 0 < floor.room < 1 else 0
    if floor.episodes and floor.episodes < fewest:
        raise SettingError(
            key,
            f"{floor.episodes} episodes cannot show that this floor holds, even if none of them "
            f"fails. Use {fewest} or more, or loosen the floor",
        )


def _check_score(key: str, name: str, scores: Collection[str] | None) -> None:
    if scores is not None and name not in scores:
        raise SettingError(key, f"there is no score '{name}'. Use one of: {', '.join(scores)}")


def _check_share(key: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise SettingError(key, f"{value:g} is not a share. Use 0 to 1, such as 0.9 for 90%")
