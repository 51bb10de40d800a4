"""The gates: whether a challenger has earned the champion's place.

Each takes its results batch by batch, and asks for no more once the answer is clear.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sparring.arena.intervals import mean_interval, points_interval
from sparring.arena.referees import Game
from sparring.arena.results import FloorResult, Interval
from sparring.arena.samples import Episodes, distinct_pairs
from sparring.arena.sequential_test import look
from sparring.recipe.sections.evaluation import Floor, Gate, GateKind

_ALWAYS = "the gate is 'always'"


@dataclass(frozen=True)
class Finding:
    passed: bool
    reason: str
    estimate: float
    interval: Interval | None = None
    games: int = 0
    distinct_games: int = 0


def judge_games(
    kind: GateKind, gate: Gate, batches: Iterable[list[Game]]
) -> tuple[Finding, list[Game]]:
    """The estimate is the challenger's share of the points. Also returns the games it took."""
    games: list[Game] = []
    outcome = "continue"
    for batch in batches:
        games += batch
        if kind == "sequential":
            outcome = look(distinct_pairs(games) - 0.5, len(games) // 2, gate)
            if outcome != "continue":
                break
    pairs = distinct_pairs(games)
    share = float(pairs.mean())
    evidence = f"{share:.1%} of the points in {len(games)} games"
    if 2 * len(pairs) < len(games):
        evidence += f" ({len(pairs)} of {len(games) // 2} pairs distinct)"
    if all(game.points == 0.5 for game in games):
        passed, reason = False, f"all {len(games)} games were drawn"
    elif kind == "sequential":
        passed, reason = _tested(outcome == "promote", evidence)
    elif kind == "threshold":
        passed, reason = _compared(share >= gate.threshold, evidence, f"{gate.threshold:.1%}")
    else:
        passed, reason = True, f"{_ALWAYS}: {evidence}"
    distinct = len({game.fingerprint for game in games})
    return Finding(passed, reason, share, points_interval(pairs), len(games), distinct), games


def judge_paired(
    gate: Gate, score: str, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Finding:
    """Batches are (challenger's, champion's) on equal seeds. The estimate is the mean gain."""
    gains = np.empty(0)
    outcome = "continue"
    for ours, theirs in batches:
        gains = np.concatenate([gains, _gain(ours, theirs)])
        if (outcome := look(gains, len(gains), gate)) != "continue":
            break
    mean = float(gains.mean())
    passed, reason = _tested(outcome == "promote", f"{score} {mean:+.4g} on {len(gains)} seeds")
    return Finding(passed, reason, mean, mean_interval(gains), 2 * len(gains), 2 * len(gains))


def judge_episodes(kind: GateKind, gate: Gate, score: str, values: np.ndarray) -> Finding:
    """The gates that need no champion. The estimate is the challenger's mean."""
    mean = float(values.mean())
    evidence = f"{score} {mean:.4g} over {len(values)} episodes"
    if kind == "threshold":
        passed, reason = _compared(mean >= gate.threshold, evidence, f"{gate.threshold:g}")
    else:
        passed, reason = True, f"{_ALWAYS}: {evidence}"
    return Finding(passed, reason, mean, mean_interval(values), len(values), len(values))


def judge_metric(
    kind: GateKind, gate: Gate, score: str, ours: float, theirs: float | None
) -> Finding:
    """Lower is better. The estimate is the challenger's value."""
    evidence = f"{score} {ours:.4g}"
    if theirs is not None:
        lower = bool(_gain(np.array(ours), np.array(theirs)) < 0)
        relation = "below" if lower else "not below"
        return Finding(lower, f"{evidence} is {relation} the champion's {theirs:.4g}", ours)
    if kind == "threshold":
        return Finding(*_compared(ours <= gate.threshold, evidence, f"{gate.threshold:g}"), ours)
    return Finding(True, f"{_ALWAYS}: {evidence}", ours)


def check_floors(
    floors: Sequence[Floor], scores: dict[str, float], episodes: Episodes
) -> list[FloorResult]:
    return [_check_floor(floor, scores, episodes) for floor in floors]


def _check_floor(floor: Floor, scores: dict[str, float], episodes: Episodes) -> FloorResult:
    if floor.score not in scores:
        reason = f"there is no score against {floor.score}"
        return FloorResult(score=floor.score, value=None, held=False, reason=reason)
    if floor.under is None:
        value = scores[floor.score]
        found = f"{floor.score} is {value:.4g}"
    else:
        under = episodes[floor.score] < floor.under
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


def _gain(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The test has no scale, so a steady float32 rounding error would count as a steady win."""
    return np.where(np.isclose(ours, theirs, rtol=1e-6, atol=1e-9), 0.0, ours - theirs)


def _tested(passed: bool, evidence: str) -> tuple[bool, str]:
    return passed, f"{'better than the champion' if passed else 'not shown better'}: {evidence}"


def _compared(passed: bool, evidence: str, threshold: str) -> tuple[bool, str]:
    return passed, f"{evidence} {'meets' if passed else 'misses'} the threshold of {threshold}"
