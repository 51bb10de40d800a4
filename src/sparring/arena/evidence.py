"""What a referee is asked, and what it finds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparring.arena.results import Interval, Level, Tally, Verdict
from sparring.arena.sequential_test import on_night
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate, Gate

Records = dict[str, np.ndarray]
"""By the name of a score or field, one value for each episode, game or step."""
FINGERPRINT = "fingerprint"
"""Beside the scores of episodes, if the referee can tell: a number that is equal for two episodes
with the same observations and rewards. It is not a score."""


class UnsoundError(Exception):
    """A referee raises this for an agent that it cannot score.

    No gate then passes the agent, and the message becomes the verdict's reason.
    """


@dataclass(frozen=True)
class Contestant:
    """A checkpoint or a fixed opponent, as a `Referee` gets it."""

    name: str
    """`LINE@7` for a checkpoint; else a built-in opponent such as `random`, or `gtp:COMMAND`."""
    params: Any = None
    """A checkpoint's `State.params`. A fixed opponent has none."""
    recipe: Any = None
    """The recipe that a checkpoint was trained by, which says what network it is."""
    agent: Any = None
    """The stored `Agent`, for a referee that builds each contestant's own policy."""
    edits: Mapping[str, str] = field(default_factory=dict, hash=False, kw_only=True)
    """For one of `Referee.forms`: the keys that it takes from tonight's recipe and not from its
    own, under `code` and `params`. Its scores are true only if those keys describe the world."""
    plausible: bool = field(default=True, kw_only=True)
    """False if the recipe says that they do not. Such a form is only a hurdle for challengers."""


@dataclass(frozen=True)
class Game:
    """One finished game between two contestants, as a `MatchReferee` returns it."""

    points: float
    """The first contestant's points: 1, 0.5 or 0."""
    fingerprint: str
    """Equal for two games with the same moves."""
    record: str
    """The game as text, such as one SGF game tree."""


@dataclass(frozen=True)
class Benchmark:
    """The last champion that showed a gain. `no-worse` measures every loss from it too."""

    generation: int
    contestant: Contestant | None
    """None if it cannot be loaded tonight."""
    nights: int = 1
    """How many challengers have come since, this one included."""


@dataclass(frozen=True)
class Challenge:
    """What a `Referee` is asked to judge: a challenger, its rivals and the gate's settings.

    Without rivals there is no gate, only scores. On one seed, all challengers start alike.
    """

    challenger: Contestant
    """The generation that is judged."""
    settings: Evaluate
    """The recipe's `evaluate` section."""
    seed: Seed
    """The source of the gate's random choices."""
    rivals: Mapping[int, Contestant] = field(default_factory=dict)
    """By generation: the champion, then any earlier ones."""
    progress: Callable[[int, int], None] = lambda done, total: None
    """The referee calls this with (done, total) as it works."""
    common_seed: Seed | None = None
    """For the episodes behind the scores: the same in all generations, so that they compare."""
    benchmark: Benchmark | None = None
    """The last champion that showed a gain, from which `no-worse` also measures a loss. It may be
    the champion itself."""
    elders: Mapping[int, Contestant] = field(default_factory=dict)
    """Champions of long ago, whom a challenger meets in games once it has passed the gate."""
    thorough: bool = False
    """The challenger plays all of the gate's episodes, even where the verdict needs fewer."""

    @property
    def champion(self) -> int | None:
        """The champion's generation, or None if there is no champion yet."""
        return next(iter(self.rivals), None)

    @property
    def batch(self) -> int:
        """All games and episodes come in batches of this size, so a referee compiles once."""
        return min(self.settings.gate.batch, self.settings.gate_pairs())

    def gate_against(self, generation: int, pairs: int) -> Gate:
        """Against the benchmark, a gate of so many pairs is stricter with every night."""
        gate, mark = self.settings.gate, self.benchmark
        if mark and mark.generation == generation:
            return on_night(gate, mark.nights, pairs)
        return gate


@dataclass
class Evidence:
    """All that a `Referee` has found out about a challenger."""

    scores: dict[str, float] = field(default_factory=dict)
    """The challenger's scores by name, which the line's tables show."""
    intervals: dict[str, Interval] = field(default_factory=dict)
    """The confidence interval of each score that has one."""
    verdict: Verdict | None = None
    """The gate's verdict comes before the floors. It is None if there was no champion to meet."""
    episodes: Records = field(default_factory=dict)
    """The challenger's scores in each episode, for floors that count episodes."""
    independent: slice = field(default_factory=lambda: slice(None))
    """The episodes that do not repeat others."""
    single: bool = False
    """Every seed gave the same scores, and nothing shows whether there are other episodes."""
    estimated: bool = False
    """The scores were not played, and may be far off. Only their intervals show anything."""
    level: Level | None = None
    """The mean, deviation and count of the compared score, over the independent episodes."""
    champion: list[tuple[Contestant, "Evidence"]] = field(default_factory=list)
    """What the champion showed in each form in which it played."""
    undecided_by: str | None = None
    """The edited keys, if the challenger passes with them and fails only against an older form."""
    champion_failure: str | None = None
    """Why the champion could not be scored."""
    cut_short: str | None = None
    """Why the gate could not finish, as sentences. The challenger is neither passed nor unfit."""
    benchmark: int | None = None
    """The benchmark that the challenger met, unless it showed a gain over it."""
    notes: list[str] = field(default_factory=list)
    """Clauses for the verdict, about what it has not shown."""
    matches: list[Tally] = field(default_factory=list)
    """The wins, losses and draws against each opponent."""
    failures: dict[str, str] = field(default_factory=dict)
    """The reason for each opponent that could not be played, by its name."""
    files: dict[str, str] = field(default_factory=dict)
    """Texts by name, such as game records, to store with the evaluation."""
    records: Callable[[], Iterable[Records]] = tuple
    """Gives the batches that `evaluate.metrics` reads."""
    replay: Callable[[], dict[str, Any] | None] = lambda: None
    """Gives a game or an episode for the report."""


def finite(scores: Mapping[str, Any], agent: Contestant) -> Records:
    arrays = {name: np.asarray(values, np.float64) for name, values in scores.items()}
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise UnsoundError(f"the {name} of {agent.name} is not finite")
    return arrays


def level_of(values: np.ndarray) -> Level:
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return Level(mean=float(values.mean()), deviation=deviation, count=len(values))


def tally(opponent: int | str, games: Sequence[Game]) -> Tally:
    points = [game.points for game in games]
    return Tally(
        opponent=opponent,
        wins=points.count(1),
        draws=points.count(0.5),
        losses=points.count(0),
        distinct_games=len({game.fingerprint for game in games}),
    )


def collection(games: Sequence[Game]) -> str:
    """The games' records as one file."""
    return "".join(f"{game.record.strip()}\n" for game in games)
