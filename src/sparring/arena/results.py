"""What an evaluation leaves in the store: the summary of an `evaluate` manifest."""

from sparring.recipe.sections.judging import BUILT_IN, Judging
from sparring.store.records.checksummed_json import Document

Interval = tuple[float, float]
EXHIBIT_BLOB = "exhibit.json"
CHAIN_BLOB = "metrics.json"


class FloorResult(Document):
    score: str
    value: float | None
    """The score, or the share of episodes under the floor's `under`."""
    held: bool
    """For a share of episodes: an exact bound shows it."""
    broken: bool = False
    """The value itself is on the wrong side. Too few episodes leave a floor neither of the two."""
    reason: str


class Verdict(Document):
    """The gate's decision on one challenger, and the evidence for it."""

    passed: bool
    """Whether the challenger may become champion."""
    gate: str | None = None
    """The kind of gate; None for generation 0, which meets none."""
    champion: int | None = None
    """The generation that the challenger was compared with."""
    games: int = 0
    """Games at the gate, or episodes of both agents."""
    distinct_games: int = 0
    """How many of them did not repeat another."""
    estimate: float | None = None
    """The figure that the gate tested, such as a share of points or a gain over the champion."""
    interval: Interval | None = None
    """The confidence interval of that figure."""
    mean_weight: float | None = None
    """Off-policy: the challenger's importance weights, whose mean should be near 1."""
    effective: float | None = None
    """Off-policy: the episodes that it would have to play itself for as good an estimate."""
    unseen_rate: float | None = None
    """A disaster in a smaller share of episodes than this could have been missed."""
    reason: str
    """Why the challenger passed or failed, in words for the user."""
    floors: list[FloorResult] = []
    """The result for each of `evaluate.floors`."""
    unfit: bool = False
    """The challenger could not be scored or has collapsed, so training does not go on from it."""
    unjudged: bool = False
    """There was no evidence either way. That is no rejection, and training goes on from it."""

    def rejecting(self, reason: str) -> "Verdict":
        """A copy of this verdict that fails the challenger for this reason."""
        return self.model_copy(update={"passed": False, "reason": reason})


class Level(Document):
    """The gate's score over all the independent episodes of one agent in one evaluation."""

    mean: float
    deviation: float
    count: int


class Alarm(Document):
    kind: str
    text: str


class Tally(Document):
    """A generation's games against one opponent."""

    opponent: int | str
    """A generation of the same line, or a fixed opponent's name."""
    wins: int
    draws: int
    losses: int
    distinct_games: int

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def share_of_points(self) -> float:
        return (self.wins + self.draws / 2) / self.games


class Evaluation(Document):
    referee: str | None = None
    """The name of its `Judging`. None for a generation that was abandoned before it was judged."""
    score: str | None = None
    """The score that the gate compares, except in two-player games."""
    scores: dict[str, float] = {}
    intervals: dict[str, Interval] = {}
    """95% intervals of the scores that come from a sample."""
    metrics: dict[str, float] = {}
    """The first single numbers of `evaluate.metrics`. All its results are in `CHAIN_BLOB`."""
    matches: list[Tally] = []
    """The gate's match comes first."""
    failures: dict[str, str] = {}
    """Why an outside engine's match was given up. It has no tally and no score."""
    verdict: Verdict
    champion_scores: dict[str, float] = {}
    """What the champion scored in this evaluation, on the seeds of `scores`."""
    level: Level | None = None
    """The challenger's. If it becomes champion, a fall is measured from here."""
    benchmark: int | None = None
    """The earlier champion that `no-worse` goes on meeting while this challenger is champion.
    None if the challenger takes that place itself."""
    alarms: list[Alarm] = []
    world: str | None = None
    """Scores compare only where this is equal: see `Recipe.world_settings`."""
    world_keys: list[str] = []
    """The keys of `Recipe.world_settings`, which differ between recipes."""

    @property
    def judging(self) -> Judging:
        """For readers that load no plug-in, and so take a plug-in's scores as plain numbers."""
        name = self.referee or ""
        return BUILT_IN.get(name) or Judging(name, name, ())
