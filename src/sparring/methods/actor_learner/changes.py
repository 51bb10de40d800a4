"""Finds where the world changed within a log, so that training can leave the older steps out.

Outcomes alone cannot show it, since they move with the policy and with what is observed. Nor can a
critic's errors, which are smaller on the steps that it was trained on. Most changes move both at
once, and in the direction in which a better policy does not: all outcomes fall, or those of a
choice that the policy passes over rise. A new logger can hide that, so any other shift of the
errors, or of what follows an action, counts too if like steps are answered differently on its two
sides. A shift that the log has seen before is a cycle, such as day and night.
"""

import numpy as np

from sparring.experience.log import Transitions
from sparring.methods.actor_learner.responses import difference, surprise

_CLEAR, _UNPRECEDENTED = 5.5, 3.0
"""In standard errors. The first is high, because some ten thousand stretches are compared."""
_WIDTHS = np.round(2 ** np.arange(4, 13.1, 0.5)).astype(int)
_LONGEST_UNIT, _NIGHTS = 100, 4


def last_change(steps: Transitions, outcome: np.ndarray, expected: np.ndarray, new: int) -> int:
    """The place of the first of these steps [N] that is of the present world.

    `outcome` is what a critic should have said of each step, and `expected` what it said. Only the
    last few nights of `new` steps can hold a change. The earlier ones show what is usual.
    """
    error = (outcome - expected).astype(float)
    # A few steps that the last change left behind are no new change.
    earliest = max(len(outcome) - max(_NIGHTS * new, 2 * _WIDTHS[-1]), new // 10, 1)
    ends = int((steps.terminated | steps.truncated).sum())
    unit = min(len(error) // max(ends, 1), _LONGEST_UNIT)
    fallen = _last_shift(steps, unit, np.stack([outcome, error], axis=1))
    series = [error, -error, -abs(error)]
    if not steps.terminated.all():
        series.append(-surprise(steps, max(len(error) - new, len(error) // 2, 1)))
    places = {fallen, *(_last_fall_by_episodes(unit, each[:, None]) for each in series)}
    shown = {at: difference(steps, at) for at in places if at >= earliest and _errs_more(error, at)}
    if any(shown.values()):
        return max(shown, key=shown.__getitem__)
    return fallen if fallen >= earliest else 0


def _errs_more(error: np.ndarray, place: int) -> bool:
    """Otherwise the values are as right as they were, whatever else has changed."""
    before, after = error[max(2 * place - len(error), 0) : place], error[place:]
    return bool(np.square(after).mean() > np.square(before).mean() or after.mean() < before.mean())


def _last_fall_by_episodes(unit: int, series: np.ndarray) -> int:
    """An episode's steps depend on each other, so `unit` steps, about one episode, count as one."""
    spare = len(series) % unit
    found = _last_fall(series[spare:].reshape(-1, unit, series.shape[1]).mean(1))
    return found and spare + found * unit


def _last_shift(steps: Transitions, unit: int, series: np.ndarray) -> int:
    found = _last_fall_by_episodes(unit, series)
    if steps.terminated.all() and np.issubdtype(steps.action.dtype, np.integer):
        rare = np.flatnonzero(steps.log_prob < np.log(0.5))
        for choice in steps.action.reshape(len(series), -1)[rare].T:
            for value in np.flatnonzero(np.bincount(choice) >= 2 * _WIDTHS[0]):
                places = rare[choice == value]
                if rise := _last_fall(-series[places]):
                    found = max(found, int(places[rise]))
    return found


def _last_fall(series: np.ndarray) -> int:  # [N, K], of which the last is of errors
    """Where all last fell, or 0. The stretches on both sides of each place are compared."""
    centred = series - series.mean(0)
    sums = np.pad(np.concatenate([centred, centred**2], axis=1).cumsum(0), [(1, 0), (0, 0)]).T
    # Rounding must not pass for a change in a series that is constant.
    least = 1e-6 * (series**2).mean(0)[:, None] + 1e-30
    strength, k = np.zeros(len(series)), series.shape[1]
    for width in _WIDTHS[len(series) >= 2 * _WIDTHS]:
        stride = max(width // 64, 1)
        means = (sums[:, width::stride] - sums[:, :-width:stride]) / width
        apart = -(-width // stride)
        before, after = means[:, :-apart], means[:, apart:]
        both = (before + after) / 2
        error = np.sqrt(2 * np.maximum(both[k:] - both[:k] ** 2, least) / width)
        fall = ((before[:k] - after[:k]) / error).min(0)
        record = (np.minimum.accumulate(before[k - 1]) - after[k - 1]) / error[-1]
        places = stride * (apart + np.arange(len(fall)))
        counts = (fall > _CLEAR) & (record > _UNPRECEDENTED)
        strength[places] = np.maximum(strength[places], fall * counts)
    if not strength.any():
        return 0
    place = int(strength.argmax())
    return place + _last_fall(series[place:])
