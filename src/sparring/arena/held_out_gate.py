"""The gate for an agent that has no environment. A lower error on held-out data is better."""

from collections.abc import Callable

import numpy as np

from sparring.arena import gates
from sparring.arena.evidence import Challenge, Contestant, Evidence, UnsoundError
from sparring.arena.results import Verdict
from sparring.arena.sequential_test import shown
from sparring.recipe.sections.evaluation import Gate

_UNTESTED = "these are two numbers without a test, so the difference may be chance"


def judge_held_out(
    measured: Callable[[Contestant], Evidence], score: str, challenge: Challenge, ours: Evidence
) -> None:
    """Adds the verdict and the champion's measures to the challenger's evidence."""
    gate, kind = challenge.settings.gate, challenge.settings.gate.kind
    champion, mark = next(iter(challenge.rivals.values())), challenge.benchmark
    value = ours.scores[score]
    found = f"{score} {value:.4g}"
    try:
        # The champion is measured again, since the held-out data may have grown.
        ours.champion = [(champion, measured(champion))]
    except UnsoundError as error:
        ours.champion_failure = str(error)
    if kind == "threshold":
        passed, reason = gates.compared(value <= gate.threshold, found, f"{gate.threshold:g}")
    else:
        passed, reason = kind == "always", f"{gates.ALWAYS}: {found}" if kind == "always" else found
    ours.verdict = Verdict(passed=passed, reason=reason, estimate=value)
    if not (gate.compares and ours.champion):
        return
    theirs = ours.champion[0][1]
    ours.verdict = _compare(gate, score, ours, theirs, "the champion's")
    if score not in ours.episodes:
        ours.notes.append(_UNTESTED)
    if not (mark and ours.verdict.passed):
        return
    gate = challenge.gate_against(mark.generation, len(ours.episodes.get(score, ())))
    better = gate.model_copy(update={"kind": "metric", "margin": 0.0})
    if mark.generation != challenge.champion:
        try:
            if mark.contestant is None:
                raise UnsoundError(gates.NOT_LOADED)
            theirs = measured(mark.contestant)
        except UnsoundError as error:
            gained = _compare(better, score, ours, theirs, "its").passed
            ours.verdict = gates.without_benchmark(
                ours.verdict, mark.generation, gained, str(error)
            )
            ours.benchmark = mark.generation
            return
    if not (met := _compare(gate, score, ours, theirs, "its")).passed:
        ours.verdict = gates.behind_benchmark(ours.verdict, mark.generation, met.reason)
    if not _compare(better, score, ours, theirs, "its").passed:
        ours.benchmark = mark.generation


def _compare(gate: Gate, score: str, ours: Evidence, theirs: Evidence, whose: str) -> Verdict:
    value, other = ours.scores[score], theirs.scores[score]
    gain = float(gates.gain_over(np.array(other), np.array(value)))
    if gate.kind == "no-worse":
        passed = gain >= gate.hurdle
        relation, doubt = "not above" if passed else "above", "perhaps above"
    else:
        passed = gain > gate.hurdle
        relation, doubt = "below" if passed else "not below", "not shown below"
    count = len(ours.episodes.get(score, ()))
    if passed and count:
        gains = gates.gain_over(theirs.episodes[score], ours.episodes[score])
        if not shown(gains, gate.hurdle, gate):
            passed, relation = False, doubt
    reason = f"{score} {value:.4g} is {relation} {whose} {other:.4g}{gates.by_margin(gate)}"
    reason += f", in {count} paired samples" if count else ""
    return Verdict(
        passed=passed, reason=reason, estimate=value, games=2 * count, distinct_games=2 * count
    )
