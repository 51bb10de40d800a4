"""What tonight's evaluation shows to be wrong with the champion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparring.arena.evidence import Challenge, Contestant, Evidence
from sparring.arena.floors import judge_mean, on_a_share, surely_broken
from sparring.arena.gates import check_floor, gain_over
from sparring.arena.intervals import Z95
from sparring.arena.results import Alarm, Evaluation, Level
from sparring.recipe.sections.evaluation import Floor

_FALSE_FALL = 1e-4
_FLATTERY = 1.5
"""In standard errors: about how much too high the level is of a champion that passed by luck."""


@dataclass(frozen=True)
class Past:
    """What the line's records say about the champion."""

    untrained: bool = False
    evaluation: Evaluation | None = None
    """The champion's own. Under `no-worse` it is the benchmark's, so that small falls add up."""

    @property
    def never_scored(self) -> bool:
        return self.untrained and not (self.evaluation and self.evaluation.scores)


def champion_alarms(
    challenge: Challenge, evidence: Evidence, past: Past, score: str | None, lower_is_better: bool
) -> Iterator[tuple[Alarm, Contestant | None]]:
    """Each alarm comes with the form that it speaks of."""
    if evidence.champion_failure and not past.never_scored:
        text = (
            f"The champion, generation {challenge.champion}, cannot be scored: "
            f"{evidence.champion_failure}. To replace it without a comparison, use "
            "`sparring promote`."
        )
        yield Alarm(kind="unscorable", text=text), None
    gate = challenge.settings.gate
    forms = [(form, shown) for form, shown in evidence.champion if form.plausible]
    for floor in challenge.settings.floors:
        for form, shown in forms if _expected_to_keep(floor, past) else ():
            if _breaks(floor, shown, gate.alpha):
                found = check_floor(floor, shown, gate.alpha).reason
                yield _about(form, "floor", f"breaks a floor: {found}"), form
                break
    if before := _level_before(past.evaluation, score):
        allowed = max(-gate.hurdle, 0)
        for form, shown in forms:
            if shown.level and has_fallen(before, shown.level, lower_is_better, allowed):
                found = f"{score} is {shown.level.mean:.4g}, and was {before.mean:.4g}"
                yield _about(form, "fallen", f"has fallen: {found}"), form
                break


def _about(form: Contestant, kind: str, found: str) -> Alarm:
    text = f"The champion, {form.name}, {found}."
    if keys := ", ".join(form.edits.values()):
        text += f" This holds only if the edit of {keys} describes the world, and not the agent."
    return Alarm(kind=kind, text=text)


def has_fallen(before: Level, now: Level, lower_is_better: bool, allowed: float = 0) -> bool:
    """A t test by the larger of Welch's and the pooled error: a few episodes may show no spread."""
    from scipy.special import stdtrit

    change = float(gain_over(np.array(now.mean), np.array(before.mean)))
    fall, both = (change if lower_is_better else -change) - allowed, (before, now)
    fall -= _FLATTERY * before.deviation / math.sqrt(before.count)
    freedom = max(before.count + now.count - 2, 1)
    pooled = sum(each.deviation**2 * (each.count - 1) for each in both) / freedom
    variance = max(
        sum(each.deviation**2 / each.count for each in both),
        sum(pooled / each.count for each in both),
    )
    fewest = min((each.count for each in both if each.count > 1), default=2)
    return fall > float(stdtrit(fewest - 1, 1 - _FALSE_FALL)) * math.sqrt(variance)


def _level_before(evaluation: Evaluation | None, score: str | None) -> Level | None:
    if evaluation is None or score is None or evaluation.score != score:
        return None
    if evaluation.level or score not in evaluation.intervals:
        return evaluation.level
    # Earlier releases stored an interval alone, by default of 20 episodes.
    (low, high), count = evaluation.intervals[score], 20
    deviation = (high - low) / 2 / Z95 * math.sqrt(count)
    return Level(mean=evaluation.scores[score], deviation=deviation, count=count)


def _expected_to_keep(floor: Floor, past: Past) -> bool:
    """An untrained agent breaks floors as a matter of course, unless it once kept them."""
    if not past.untrained:
        return True
    value = past.evaluation.scores.get(floor.score) if past.evaluation else None
    return value is not None and floor.under is None and judge_mean(floor, value).held


def _breaks(floor: Floor, shown: Evidence, alpha: float) -> bool:
    values = shown.episodes.get(floor.score)
    if values is not None and on_a_share(floor, values) and not shown.single:
        return surely_broken(floor, values[shown.independent], alpha)
    return check_floor(floor, shown, alpha).broken
