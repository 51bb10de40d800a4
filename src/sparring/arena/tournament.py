"""Everything that one challenger goes through: the gate, the other opponents, the floors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain

from sparring.arena import gates, samples
from sparring.arena.intervals import mean_interval, share_interval
from sparring.arena.referees import (
    Contestant,
    EpisodeReferee,
    Game,
    MatchReferee,
    MetricReferee,
    Referee,
)
from sparring.arena.results import Evaluation, Interval, Verdict
from sparring.errors import SparringError
from sparring.recipe.base import SettingError
from sparring.recipe.sections.evaluation import CHAMPION, ENGINE_PREFIX, Evaluate, RefereeKind
from sparring.seeds import Seed

_MAX_FAILURE = 500


def kind_of(referee: Referee) -> RefereeKind:
    if isinstance(referee, MatchReferee):
        return "match"
    return "episode" if isinstance(referee, EpisodeReferee) else "metric"


@dataclass
class _Evidence:
    finding: gates.Finding | None = None
    scores: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    episodes: samples.Episodes = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class Tournament:
    """`champion` is the generation to beat, or None if the challenger only needs its scores."""

    def __init__(
        self,
        referee: Referee,
        settings: Evaluate,
        champion: int | None,
        seed: Seed,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self.referee = referee
        self.settings = settings
        self.champion = champion
        self.seed = seed
        self.progress = progress
        self.games: dict[int | str, list[Game]] = {}
        """What `run` has played, by opponent."""
        self.misfit: str | None = None
        """A setting that `run` could not apply, which only a method that declares none lets by."""
        self._kind = settings.gate_kind(kind_of(referee))
        self._batch = min(settings.gate.batch, settings.gate.pairs)
        self._score = (
            "" if isinstance(referee, MatchReferee) else settings.gate.score or referee.score
        )

    def run(self, challenger: Contestant, rivals: Mapping[int, Contestant]) -> Evaluation:
        """`rivals` are the champion and, for two-player games, earlier ones, by generation."""
        champion = None if self.champion is None else rivals[self.champion]
        try:
            self.settings.check(kind_of(self.referee))
            if isinstance(self.referee, MatchReferee):
                evidence = self._play(self.referee, challenger, rivals)
            elif isinstance(self.referee, EpisodeReferee):
                evidence = self._act(self.referee, challenger, champion)
            else:
                evidence = self._measure(self.referee, challenger, champion)
        except samples.UnsoundError as error:
            return self.forfeit(str(error))
        except SettingError as error:
            self.misfit = f"evaluate.{error.key}: {error}"
            return self.forfeit(self.misfit)
        return self._evaluation(evidence, self._verdict(evidence))

    def forfeit(self, reason: str) -> Evaluation:
        """The challenger fails under any gate, and has no scores."""
        self.games = {}
        gate = None if self.champion is None else self._kind
        verdict = Verdict(passed=False, gate=gate, champion=self.champion, reason=reason)
        return self._evaluation(_Evidence(), verdict)

    def _play(
        self, referee: MatchReferee, challenger: Contestant, rivals: Mapping[int, Contestant]
    ) -> _Evidence:
        settings, evidence = self.settings, _Evidence()
        opponents: dict[int | str, Contestant] = {n: Contestant(n) for n in settings.opponents}
        opponents.update(rivals.items())

        def batches(opponent: int | str, pairs: int) -> Iterator[list[Game]]:
            self.progress(len(self.games), len(opponents))
            seed = self.seed.child("match", opponent)
            second = opponents[opponent]
            return samples.game_batches(referee, challenger, second, pairs, self._batch, seed)

        if self.champion is not None:
            pairs = settings.pairs if self._kind == "always" else settings.gate.pairs
            evidence.finding, self.games[self.champion] = gates.judge_games(
                self._kind, settings.gate, batches(self.champion, pairs)
            )
        for opponent in (other for other in opponents if other != self.champion):
            try:
                self.games[opponent] = list(chain.from_iterable(batches(opponent, settings.pairs)))
            except SparringError as error:
                # The plan is frozen: failing the step would stop the line at this engine for good.
                if not str(opponent).startswith(ENGINE_PREFIX):
                    raise
                evidence.failures[str(opponent)] = str(error)[:_MAX_FAILURE]
        for opponent, games in self.games.items():
            name = CHAMPION if opponent == self.champion else opponent
            if isinstance(name, str):
                tally = samples.tally(opponent, games)
                evidence.scores[name] = share = tally.wins / tally.games
                evidence.intervals[name] = share_interval(share, tally.distinct_games)
        return evidence

    def _act(
        self, referee: EpisodeReferee, challenger: Contestant, champion: Contestant | None
    ) -> _Evidence:
        gate, score, evidence = self.settings.gate, self._score, _Evidence()
        played: list[samples.Episodes] = []

        def ours(purpose: str, count: int) -> Iterator[samples.Episodes]:
            seed = self.seed.child(purpose)
            for batch in samples.episode_batches(referee, challenger, count, self._batch, seed):
                played.append(batch)
                total = self.settings.pairs + gate.pairs
                self.progress(min(len(played) * self._batch, total), total)
                yield batch

        # Scores come from episodes of their own: those that passed a gate would flatter the agent.
        scored = samples.joined(list(ours("scores", self.settings.pairs)))
        self.settings.check("episode", scored)
        for name, values in scored.items():
            evidence.scores[name] = float(values.mean())
            if interval := mean_interval(values):
                evidence.intervals[name] = interval
        if champion is not None and self._kind == "paired":
            seed = self.seed.child("gate")
            theirs = samples.episode_batches(referee, champion, gate.pairs, self._batch, seed)
            both = zip(ours("gate", gate.pairs), theirs, strict=True)
            evidence.finding = gates.judge_paired(
                gate, score, ((first[score], second[score]) for first, second in both)
            )
        elif champion is not None:
            if self._kind == "threshold":
                scored = samples.joined(list(ours("gate", gate.pairs)))
            evidence.finding = gates.judge_episodes(self._kind, gate, score, scored[score])
        evidence.episodes = samples.joined(played)
        return evidence

    def _measure(
        self, referee: MetricReferee, challenger: Contestant, champion: Contestant | None
    ) -> _Evidence:
        def measured(agent: Contestant) -> dict[str, float]:
            scores = {name: float(value) for name, value in referee.measure(agent).items()}
            if not scores:
                raise samples.UnsoundError(f"nothing was measured for {agent.name}")
            samples.require_finite(scores, agent)
            return scores

        evidence = _Evidence(scores=measured(challenger))
        self.settings.check("metric", evidence.scores)
        if champion is not None:
            # The champion is measured again, since the held-out data may have grown.
            theirs = measured(champion)[self._score] if self._kind == "metric" else None
            evidence.finding = gates.judge_metric(
                self._kind, self.settings.gate, self._score, evidence.scores[self._score], theirs
            )
        return evidence

    def _verdict(self, evidence: _Evidence) -> Verdict:
        if (finding := evidence.finding) is None:
            return Verdict(passed=True, gate=None, champion=None, reason="the first champion")
        floors = gates.check_floors(self.settings.floors, evidence.scores, evidence.episodes)
        broken = "; ".join(floor.reason for floor in floors if not floor.held)
        if broken and finding.passed:
            finding = replace(finding, passed=False, reason=f"a floor is broken: {broken}")
        return Verdict(gate=self._kind, champion=self.champion, floors=floors, **asdict(finding))

    def _evaluation(self, evidence: _Evidence, verdict: Verdict) -> Evaluation:
        return Evaluation(
            referee=kind_of(self.referee),
            score=self._score or None,
            scores=evidence.scores,
            intervals=evidence.intervals,
            matches=[samples.tally(opponent, games) for opponent, games in self.games.items()],
            failures=evidence.failures,
            verdict=verdict,
        )
