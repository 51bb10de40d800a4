"""In games, beating the champion is not enough: players can beat each other in a circle."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from sparring.arena import gates
from sparring.arena.evidence import Challenge, Contestant, Evidence, Game
from sparring.arena.results import Verdict
from sparring.arena.sequential_test import shown
from sparring.common.seeds import Seed

_ELDERS = 3


def elders(succession: Sequence[int]) -> list[int]:
    """The latest few of the champions that came 1st, 2nd, 4th, 8th and so on after the first.

    Each stays twice as long as the last, so in time one outlasts a whole circle, of any length.
    The circle then comes to the player that loses to it (Brent's way of finding a cycle).
    """
    places = range((len(succession) - 1).bit_length())[-_ELDERS:]
    return [succession[2**place] for place in reversed(places)]


@dataclass
class EarlierChampions:
    meet: Callable[[Contestant, Contestant, int, int, Seed], Iterator[list[Game]]]
    challenge: Challenge
    played: dict[int | str, list[Game]]
    """The challenger's games by opponent. Those that are played here are added."""

    def review(self, evidence: Evidence) -> None:
        """Adds what the champion showed, and takes back a pass that an earlier champion refutes."""
        challenge, verdict = self.challenge, evidence.verdict
        if verdict is None or challenge.champion is None:
            return
        champion = challenge.rivals[challenge.champion]
        evidence.champion = [(champion, Evidence(self._champion_scores(verdict, champion)))]
        if verdict.passed and challenge.benchmark:
            verdict, evidence.benchmark = self._meet_benchmark(verdict)
        for generation, player in {**challenge.rivals, **challenge.elders}.items():
            tested = verdict.passed and challenge.settings.gate.kind != "always"
            if tested and generation != challenge.champion:
                verdict = self._unless_beaten_by(generation, player, verdict)
        evidence.verdict = verdict

    def _champion_scores(self, verdict: Verdict, champion: Contestant) -> dict[str, float]:
        """The champion meets a fixed opponent only if a floor on it holds the challenger back."""
        challenge, settings = self.challenge, self.challenge.settings
        wins = {name: _share(games, 1) for name, games in self.played.items()}
        scores = {"challenger": _share(next(iter(self.played.values())), 0)}
        for floor in settings.floors if verdict.passed else ():
            name = floor.score
            if name in wins and not gates.check_floor(floor, Evidence({name: wins[name]})).held:
                seed = challenge.seed.child("match", name)
                games = self.meet(champion, Contestant(name), settings.pairs, challenge.batch, seed)
                scores[name] = _share(list(chain.from_iterable(games)), 1)
        return scores

    def _meet_benchmark(self, verdict: Verdict) -> tuple[Verdict, int | None]:
        mark = self.challenge.benchmark
        assert mark is not None
        gate = self.challenge.gate_against(mark.generation, self.challenge.settings.gate.game_pairs)
        if mark.contestant is None:
            leads = gates.distinct_pairs(next(iter(self.played.values()))) - 0.5
            gained, cause = shown(leads, 0, gate), gates.NOT_LOADED
            return gates.without_benchmark(verdict, mark.generation, gained, cause), mark.generation
        if mark.generation != self.challenge.champion:
            games = self._games(mark.generation, mark.contestant)
            met, _ = gates.judge_games("no-worse", gate, games)
            if not met.passed:
                verdict = gates.behind_benchmark(verdict, mark.generation, met.reason)
        gained = shown(gates.distinct_pairs(self.played[mark.generation]) - 0.5, 0, gate)
        return verdict, None if gained else mark.generation

    def _unless_beaten_by(self, generation: int, player: Contestant, verdict: Verdict) -> Verdict:
        """The gate in reverse. It ends within a few games if the challenger is well ahead."""
        gate = self.challenge.settings.gate
        gate = gate.model_copy(update={"kind": "sequential", "margin": max(-gate.hurdle, 0)})
        theirs = (
            [replace(game, points=1 - game.points) for game in games]
            for games in self._games(generation, player)
        )
        met, _ = gates.judge_games("sequential", gate, theirs)
        if not met.passed:
            return verdict
        return verdict.rejecting(
            f"it passes against the champion, but generation {generation}, an earlier champion, "
            f"takes {met.estimate:.1%} of the points in {met.games} games against it"
        )

    def _games(self, generation: int, player: Contestant) -> Iterator[list[Game]]:
        """Those that are played already, then more for as long as they are asked for."""
        challenge, played = self.challenge, self.played.setdefault(generation, [])
        if played:
            yield list(played)
        if (pairs := challenge.settings.gate.game_pairs - len(played) // 2) > 0:
            seed = challenge.seed.child("earlier", generation, len(played))
            for games in self.meet(challenge.challenger, player, pairs, challenge.batch, seed):
                played += games
                yield games


def _share(games: Sequence[Game], points: float) -> float:
    return sum(game.points == points for game in games) / len(games)
