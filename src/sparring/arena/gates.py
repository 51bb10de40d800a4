"""The gates: whether a challenger has earned the champion's place.

Each takes its results batch by batch, and asks for no more once the answer is clear.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sparring.arena.evidence import Evidence, Game
from sparring.arena.intervals import mean_interval, points_interval
from sparring.arena.results import FloorResult, Interval, Verdict
from sparring.arena.sequential_test import look
from sparring.recipe.sections.evaluation import Floor, Gate, GateKind

_ALWAYS = "the gate is 'always'"
_FIRST_LOOK = 8
"""Pairs. Before that, two lost ones would end a short match."""
_LONG = 100
"""Pairs. A shorter match needs its power at the last look, and saves little by ending early."""


def judge_games(
    kind: GateKind, gate: Gate, batches: Iterable[list[Game]]
) -> tuple[Verdict, list[Game]]:
    """The estimate is the challenger's share of the points. Also returns the games it took."""
    games: list[Game] = []
    decision, shares = "continue", dict[tuple[str, str], float]()
    for batch in batches:
        games += batch
        shares |= _shares(batch)
        enough = len(games) // 2 >= min(_FIRST_LOOK, gate.batch, gate.pairs)
        if enough and kind in ("sequential", "no-worse"):
            leads = np.fromiter(shares.values(), float) - 0.5
            decision = look(leads, len(games) // 2, gate, triangular=gate.pairs >= _LONG)
            if decision != "continue":
                break
    pairs = np.fromiter(shares.values(), float)
    share = float(pairs.mean())
    evidence = f"{share:.1%} of the points in {len(games)} games"
    if 2 * len(pairs) < len(games):
        evidence += f" ({len(pairs)} of {len(games) // 2} pairs distinct)"
    if all(game.points == 0.5 for game in games):
        passed, reason = False, f"all {len(games)} games were drawn"
    elif kind in ("sequential", "no-worse"):
        passed, reason = _tested(gate, decision == "promote", evidence)
    elif kind == "threshold":
        passed, reason = _compared(share >= gate.threshold, evidence, f"{gate.threshold:.1%}")
    else:
        passed, reason = True, f"{_ALWAYS}: {evidence}"
    counts = {"games": len(games), "distinct_games": len({game.fingerprint for game in games})}
    return _verdict(passed, reason, share, points_interval(pairs), **counts), games


def judge_paired(
    gate: Gate, score: str, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Verdict:
    """Batches are (challenger's, champion's) on equal seeds. The estimate is the mean gain."""
    gains = np.empty(0)
    decision = "continue"
    for ours, theirs in batches:
        gains = np.concatenate([gains, gain_over(ours, theirs)])
        decision = look(-gains if gate.lower_is_better else gains, len(gains), gate)
        if decision != "continue":
            break
    mean = float(gains.mean())
    passed, reason = _tested(
        gate, decision == "promote", f"{score} {mean:+.4g} on {len(gains)} seeds"
    )
    count = 2 * len(gains)
    return _verdict(
        passed, reason, mean, mean_interval(gains, shares=False), games=count, distinct_games=count
    )


def judge_episodes(kind: GateKind, gate: Gate, score: str, values: np.ndarray) -> Verdict:
    """The gates that need no champion. The estimate is the challenger's mean."""
    mean = float(values.mean())
    evidence = f"{score} {mean:.4g} over {len(values)} episodes"
    if kind == "threshold":
        met = mean <= gate.threshold if gate.lower_is_better else mean >= gate.threshold
        passed, reason = _compared(met, evidence, f"{gate.threshold:g}")
    else:
        passed, reason = True, f"{_ALWAYS}: {evidence}"
    count = len(values)
    return _verdict(passed, reason, mean, mean_interval(values), games=count, distinct_games=count)


def judge_metric(
    kind: GateKind, gate: Gate, score: str, ours: float, theirs: float | None
) -> Verdict:
    """Lower is better. The estimate is the challenger's value."""
    evidence = f"{score} {ours:.4g}"
    if theirs is not None:
        gain = -float(gain_over(np.array(ours), np.array(theirs)))
        if kind == "no-worse":
            passed = gain >= gate.hurdle
            relation = "not above" if passed else "above"
        else:
            passed = gain > gate.hurdle
            relation = "below" if passed else "not below"
        reason = f"{evidence} is {relation} the champion's {theirs:.4g}{_by_margin(gate)}"
        return _verdict(passed, reason, ours)
    if kind == "threshold":
        return _verdict(*_compared(ours <= gate.threshold, evidence, f"{gate.threshold:g}"), ours)
    return _verdict(True, f"{_ALWAYS}: {evidence}", ours)


def check_floor(floor: Floor, evidence: Evidence) -> FloorResult:
    if floor.score not in evidence.scores:
        reason = f"there is no score against {floor.score}"
        return FloorResult(score=floor.score, value=None, held=False, reason=reason)
    if floor.under is None:
        value = evidence.scores[floor.score]
        found = f"{floor.score} is {value:.4g}"
    else:
        under = evidence.episodes[floor.score] < floor.under
        value = float(under.mean())
        found = (
            f"{floor.score} is under {floor.under:g} in {under.sum()} of {len(under)} episodes, "
            f"a share of {value:.4g}"
        )
    if floor.at_least is not None and value < floor.at_least:
        held, reason = False, f"{found}, below {floor.at_least:g}"
    elif floor.at_most is not None and value > floor.at_most:
        held, reason = False, f"{found}, above {floor.at_most:g}"
    else:
        held, reason = True, found
    return FloorResult(score=floor.score, value=value, held=held, reason=reason)


def distinct_pairs(games: Sequence[Game]) -> np.ndarray:
    """The first player's share of the points in each pair. A pair that is repeated counts once."""
    return np.array(list(_shares(games).values()))


def _shares(games: Sequence[Game]) -> dict[tuple[str, str], float]:
    return {
        (one.fingerprint, other.fingerprint): (one.points + other.points) / 2
        for one, other in zip(games[::2], games[1::2], strict=True)
    }


def _verdict(
    passed: bool, reason: str, estimate: float, interval: Interval | None = None, **counts: Any
) -> Verdict:
    return Verdict(passed=passed, reason=reason, estimate=estimate, interval=interval, **counts)


def gain_over(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The test has no scale, so a steady float32 rounding error would count as a steady win."""
    return np.where(np.isclose(ours, theirs, rtol=1e-6, atol=1e-9), 0.0, ours - theirs)


def _tested(gate: Gate, passed: bool, evidence: str) -> tuple[bool, str]:
    if gate.kind == "no-worse":
        found = "not worse than the champion" if passed else "may be worse"
    else:
        found = "better than the champion" if passed else "not shown better"
    return passed, f"{found}{_by_margin(gate)}: {evidence}"


def _by_margin(gate: Gate) -> str:
    return f" by more than {gate.margin:g}" if gate.margin else ""


def _compared(passed: bool, evidence: str, threshold: str) -> tuple[bool, str]:
    return passed, f"{evidence} {'meets' if passed else 'misses'} the threshold of {threshold}"
