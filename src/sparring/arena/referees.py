"""How a method's checkpoints are compared: by games, by episodes, or on held-out data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from sparring.arena import gates
from sparring.arena.earlier_champions import EarlierChampions
from sparring.arena.episode_gate import EpisodeGate
from sparring.arena.evidence import (
    FINGERPRINT,
    Challenge,
    Contestant,
    Evidence,
    Game,
    Records,
    UnsoundError,
    collection,
    finite,
    level_of,
    tally,
)
from sparring.arena.held_out_gate import HeldOutGate
from sparring.arena.intervals import mean_interval, share_interval
from sparring.arena.results import Verdict
from sparring.common import pulse
from sparring.common.errors import InputError, SparringError
from sparring.common.redaction import redact
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import CHAMPION, ENGINE_PREFIX, Evaluate
from sparring.recipe.sections.judging import (
    EPISODES,
    GAMES,
    HELD_OUT,
    NOTHING,
    TO_JUDGE,
    Judging,
    as_judging,
)

_MAX_FAILURE = 500


class Referee(ABC):
    """Scores a challenger, and gives the gate's verdict on it.

    Most methods use `PolicyReferee`, or subclass `EpisodeReferee`, `MatchReferee` or
    `MetricReferee`.
    """

    judged_by: ClassVar[Judging | str]
    """What it can do, and so which gates and floors apply."""
    score: str | None = None
    """What the gate compares unless the recipe says otherwise. Games have none."""

    @property
    def judging(self) -> Judging:
        """`judged_by` as a `Judging`, also where it is given by name."""
        return as_judging(self.judged_by)

    def compared_score(self, settings: Evaluate) -> str:
        """The name of the score that the gate compares, or nothing."""
        return settings.gate.score or self.score or ""

    def lower_is_better(self, settings: Evaluate) -> bool:
        """Whether the gate prefers a lower score, under these settings."""
        return self.judging.lower_is_better or settings.gate.lower_is_better

    @abstractmethod
    def gather(self, challenge: Challenge) -> Evidence:
        """Plays or measures the contestants, and returns the scores with the verdict.

        It may raise `UnsoundError`, or `SettingError` for a setting that it cannot apply.
        """

    def rehearse(self, challenge: Challenge) -> int:
        """For `bench`: does a part of the work. Returns how many make the whole, or 0."""
        return 0

    def meet(
        self, first: Contestant, second: Contestant, pairs: int, batch: int, seed: Seed
    ) -> Iterator[list[Game]]:
        """Pairs of games between two, `batch` pairs at a time."""
        raise InputError(
            f"{first.name} cannot meet {second.name}: this method has no games for two. "
            "`sparring compare` ranks them by episodes, and `sparring play` shows one."
        )

    def forms(self, rival: Contestant) -> list[Contestant]:
        """The ways in which a champion can play episodes. A challenger must beat the best of them.

        The first is the champion as it is served, and the last takes most from tonight's recipe.
        """
        return [rival]

    def notes(self) -> list[str]:
        """What the verdict must say about how the contestants were played, as clauses."""
        return []

    def close(self) -> None:  # noqa: B027 - most hold nothing
        """Releases engines, environments and data."""


def solo(referee: Referee, challenge: Challenge, agent: Contestant, pairs: int) -> Evidence:
    """What an agent shows in so many episodes. The first are those of the challenger's scores."""
    settings = challenge.settings.model_copy(update={"floors": [], "pairs": pairs})
    own = Challenge(agent, settings, challenge.seed, common_seed=challenge.common_seed)
    return referee.gather(own)


class MatchReferee(Referee):
    """Judges players by games between two of them. A subclass defines `play`."""

    judged_by = GAMES
    record_suffix = ".sgf"
    """The file suffix under which the games' records are stored."""

    @abstractmethod
    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        """`2 * pairs` games. Games `2i` and `2i + 1` share an opening, with colours swapped."""

    def illustrate(self, player: Contestant, record: str) -> dict[str, Any] | None:
        """One of the player's games for the report (see `reporting/page/replays.py`)."""
        return None

    def meet(
        self, first: Contestant, second: Contestant, pairs: int, batch: int, seed: Seed
    ) -> Iterator[list[Game]]:
        for start in range(0, pairs, batch):
            games = self.play(first, second, batch, seed.child(start))
            if len(games) != 2 * batch:
                raise UnsoundError(
                    f"{len(games) or 'no'} games came back from {batch} pairs against {second.name}"
                )
            if any(game.points not in (0, 0.5, 1) for game in games):
                raise UnsoundError(f"a game against {second.name} has no valid result")
            pulse.beat()
            yield games[: 2 * (pairs - start)]

    def gather(self, challenge: Challenge) -> Evidence:
        challenger, champion = challenge.challenger, challenge.champion
        settings, evidence = challenge.settings, Evidence()
        opponents: dict[int | str, Contestant] = {n: Contestant(n) for n in settings.opponents}
        opponents.update(challenge.rivals.items())
        played: dict[int | str, list[Game]] = {}

        def batches(opponent: int | str, pairs: int) -> Iterator[list[Game]]:
            challenge.progress(len(played), len(opponents))
            seed = challenge.seed.child("match", opponent)
            return self.meet(challenger, opponents[opponent], pairs, challenge.batch, seed)

        if champion is not None:
            kind = settings.gate_kind(self.judging)
            pairs = settings.pairs if kind == "always" else settings.gate.game_pairs
            gate = challenge.gate_against(champion, pairs)
            verdict, played[champion] = gates.judge_games(kind, gate, batches(champion, pairs))
            evidence.verdict = verdict
        for opponent in (other for other in opponents if other != champion):
            try:
                played[opponent] = list(chain.from_iterable(batches(opponent, settings.pairs)))
            except SparringError as error:
                # The plan is frozen: failing the step would stop the line at this engine for good.
                if not str(opponent).startswith(ENGINE_PREFIX):
                    raise
                evidence.failures[str(opponent)] = redact(str(error))[:_MAX_FAILURE]
        EarlierChampions(self.meet, challenge, played).review(evidence)
        records = []
        for index, (opponent, games) in enumerate(played.items()):
            evidence.matches.append(counts := tally(opponent, games))
            # Numbered, since an engine's name may be any text.
            evidence.files[f"match-{index}{self.record_suffix}"] = collection(games)
            name = CHAMPION if opponent == champion else opponent
            points = np.array([game.points for game in games])
            records.append({"points": points, "opponent": np.full(len(games), str(name))})
            if isinstance(name, str):
                evidence.scores[name] = share = counts.wins / counts.games
                evidence.intervals[name] = share_interval(share, counts.distinct_games)
            if index == 0:
                best = games[points.argmax()]
        evidence.records = lambda: records
        evidence.replay = lambda: self.illustrate(challenger, best.record) if played else None
        return evidence


class EpisodeReferee(Referee):
    """Judges an agent that acts alone, by a paired test on episodes. A subclass defines `run`."""

    judged_by = EPISODES
    score: str = "return"

    @abstractmethod
    def run(self, agent: Contestant, episodes: int, seed: Seed) -> Records:
        """Scores such as `return`, `success` and `length`, one per episode.

        Equal seeds give every agent the same starts, in an environment apart from training's.
        Raises `UnsoundError` if this agent cannot be scored.
        """

    def records(self, agent: Contestant, episodes: int, seed: Seed) -> Iterator[Records]:
        """Batches for `evaluate.metrics`; unless overridden, a record is an episode's scores."""
        found = self.run(agent, episodes, seed)
        yield {name: values for name, values in found.items() if name != FINGERPRINT}

    def illustrate(self, agent: Contestant, seed: Seed) -> dict[str, Any] | None:
        """An episode for the report (see `reporting/page/replays.py`)."""
        return None

    def affords(self, played: list[Records], batch: int, spare: int) -> float:
        """How many more seeds the agents that have `played` these episodes can all play.

        The first agent is the challenger, for which `spare` episodes are kept back.
        """
        return math.inf

    def rehearse(self, challenge: Challenge) -> int:
        settings, batch = challenge.settings, challenge.batch
        self.run(challenge.challenger, batch, challenge.seed)
        counts = settings.pairs, settings.gate.episode_pairs
        return 1 + 2 * sum(math.ceil(count / batch) for count in counts)

    def gather(self, challenge: Challenge) -> Evidence:
        challenger, settings, seed = challenge.challenger, challenge.settings, challenge.seed
        score = self.compared_score(settings)
        gate = EpisodeGate(self.run, self.forms, self.affords, self.judging, score, challenge)
        evidence = gate.gather()
        evidence.records = lambda: self.records(challenger, settings.pairs, seed.child("metrics"))
        evidence.replay = lambda: self.illustrate(challenger, seed.child("exhibit"))
        return evidence


class MetricReferee(Referee):
    """Judges an agent on held-out data, where a lower score is better by default.

    A subclass defines `measure`, and should define `samples`.
    """

    judged_by = HELD_OUT
    score: str = "validation_error"

    @abstractmethod
    def measure(self, agent: Contestant) -> dict[str, float]:
        """The agent's scores on the held-out data, by name. The gate's `score` must be among
        them."""

    def samples(self, agent: Contestant) -> Records:
        """The measures for each independent piece of the held-out data, such as an episode.

        The pieces and their order are the same for every agent. With them the gate is a paired
        test; without them it can only compare two numbers.
        """
        return {}

    def records(self, agent: Contestant) -> Iterator[Records]:
        """Batches for `evaluate.metrics`; unless overridden, the one record is the measures."""
        yield {name: np.array([value]) for name, value in self.measure(agent).items()}

    def rehearse(self, challenge: Challenge) -> int:
        self.measure(challenge.challenger)
        return 2

    def gather(self, challenge: Challenge) -> Evidence:
        settings = challenge.settings
        score = self.compared_score(settings)

        def measured(agent: Contestant) -> Evidence:
            if not (scores := finite(self.measure(agent), agent)):
                raise UnsoundError(f"nothing was measured for {agent.name}")
            if agent is challenge.challenger:  # A rival's older scorer may lack a floor's score.
                settings.check(self.judging, scores)
            elif score not in scores:
                raise UnsoundError(f"{agent.name} has no score '{score}'")
            samples = finite(self.samples(agent), agent)
            # An error may be another figure than the mean of its samples.
            means = {} if self.judging.lower_is_better else samples
            return Evidence(
                {name: float(value) for name, value in scores.items()},
                {name: found for name, each in means.items() if (found := mean_interval(each))},
                episodes=samples,
                level=level_of(samples[score]) if score in samples else None,
            )

        evidence = measured(challenge.challenger)
        evidence.records = lambda: self.records(challenge.challenger)
        if challenge.champion is not None:
            HeldOutGate(measured, self.forms, self.judging, score, challenge, evidence).judge()
        return evidence


class NoReferee(Referee):
    """There is no simulator and no scorer, so only a person can promote."""

    judged_by = NOTHING

    def gather(self, challenge: Challenge) -> Evidence:
        if challenge.champion is None:
            return Evidence()
        if passed := challenge.settings.gate.kind == "always":
            reason = f"{gates.ALWAYS}: nothing has judged it"
        else:
            reason = (
                f"nothing can judge it. To let Sparring judge, {TO_JUDGE}, or log whole episodes "
                "with data.columns.probability. To promote it by hand, "
                f"run: sparring promote {challenge.challenger.name}"
            )
        return Evidence(verdict=Verdict(passed=passed, reason=reason, unjudged=True))
