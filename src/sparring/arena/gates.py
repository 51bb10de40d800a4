"""What the gates share, and the gate for games, which stops once the answer is clear."""

from collections.abc import Iterable, Sequence

import numpy as np

from sparring.arena.evidence import Evidence, Game
from sparring.arena.floors import judge_estimate, judge_mean, judge_share, on_a_share
from sparring.arena.intervals import points_interval
from sparring.arena.results import FloorResult, Verdict
from sparring.arena.sequential_test import look
from sparring.recipe.sections.evaluation import Floor, Gate

ALWAYS = "the gate is 'always'"
NOT_LOADED = "it cannot be loaded"
_FIRST_LOOK = 8
"""Pairs. Before that, two lost ones would end a short match."""
_LONG = 100
"""Pairs. A shorter match needs its power at the last look, and saves little by ending early."""


def judge_games(kind: str, gate: Gate, batches: Iterable[list[Game]]) -> tuple[Verdict, list[Game]]:
    """The estimate is the challenger's share of the points. Also returns the games it took."""
    games: list[Game] = []
    is_test = kind not in ("threshold", "always")
    decision, shares = "continue", dict[tuple[str, str], float]()
    for batch in batches:
        games += batch
        shares |= _shares(batch)
        enough = len(games) // 2 >= min(_FIRST_LOOK, gate.batch, gate.game_pairs)
        if enough and is_test:
            leads = np.fromiter(shares.values(), float) - 0.5
            decision = look(leads, len(games) // 2, gate, triangular=gate.game_pairs >= _LONG)
            if decision != "continue":
                break
    pairs = np.fromiter(shares.values(), float)
    share = float(pairs.mean())
    evidence = f"{share:.1%} of the points in {len(games)} games"
    if 2 * len(pairs) < len(games):
        evidence += f" ({len(pairs)} of {len(games) // 2} pairs distinct)"
    if all(game.points == 0.5 for game in games):
        passed, reason = False, f"all {len(games)} games were drawn"
    elif is_test:
        passed, reason = tested(gate, decision == "promote", evidence)
    elif kind == "threshold":
        passed, reason = compared(share >= gate.threshold, evidence, f"{gate.threshold:.1%}")
    else:
        passed, reason = True, f"{ALWAYS}: {evidence}"
    counts = {"games": len(games), "distinct_games": len({game.fingerprint for game in games})}
    interval = points_interval(pairs)
    return Verdict(passed=passed, reason=reason, estimate=share, interval=interval, **counts), games


def check_floor(floor: Floor, evidence: Evidence, alpha: float = 0.05) -> FloorResult:
    if floor.score not in evidence.scores:
        reason = f"there is no {'estimate of' if evidence.estimated else 'score against'} "
        reason += floor.score
        return FloorResult(score=floor.score, value=None, held=False, reason=reason)
    if evidence.estimated:
        return judge_estimate(floor, evidence.scores[floor.score], evidence.intervals[floor.score])
    values = evidence.episodes.get(floor.score)
    if values is None:
        return judge_mean(floor, evidence.scores[floor.score])
    # A constant of 0 or 1 need not be an episode's success or failure.
    constant = evidence.single and floor.under is None and floor.score != "success"
    if on_a_share(floor, values) and not constant:
        return judge_share(floor, values, evidence.independent, alpha)
    return judge_mean(floor, float(values.mean()))


def distinct_pairs(games: Sequence[Game]) -> np.ndarray:
    """The first player's share of the points in each pair. A pair that is repeated counts once."""
    return np.array(list(_shares(games).values()))


def _shares(games: Sequence[Game]) -> dict[tuple[str, str], float]:
    return {
        (one.fingerprint, other.fingerprint): (one.points + other.points) / 2
        for one, other in zip(games[::2], games[1::2], strict=True)
    }


def gain_over(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The test has no scale, so a steady float32 rounding error would count as a steady win."""
    return np.where(np.isclose(ours, theirs, rtol=1e-6, atol=1e-9), 0.0, ours - theirs)


def tested(gate: Gate, passed: bool, evidence: str) -> tuple[bool, str]:
    if gate.kind == "no-worse":
        found = "not worse than the champion" if passed else "may be worse"
    else:
        found = "better than the champion" if passed else "not shown better"
    return passed, f"{found}{by_margin(gate)}: {evidence}"


def behind_benchmark(verdict: Verdict, generation: int, reason: str) -> Verdict:
    """`reason` is that of the challenger's meeting with the benchmark, which it failed."""
    return verdict.rejecting(f"against generation {generation}, the last to show a gain: {reason}")


def without_benchmark(verdict: Verdict, generation: int, gained: bool, cause: str) -> Verdict:
    """While the benchmark has no score, only a gain over the champion is sure to be no loss."""
    lost = f"generation {generation}, the last to show a gain, has no score"
    if gained:
        return verdict.model_copy(update={"reason": f"{verdict.reason}; {lost}: {cause}"})
    return verdict.rejecting(
        f"not shown better than the champion, as it must be while {lost}: {cause}"
    )


def by_margin(gate: Gate) -> str:
    return f" by more than {gate.margin:g}" if gate.margin else ""


def compared(passed: bool, evidence: str, threshold: str) -> tuple[bool, str]:
    return passed, f"{evidence} {'meets' if passed else 'misses'} the threshold of {threshold}"
