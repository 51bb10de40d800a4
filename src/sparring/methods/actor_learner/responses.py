"""Whether the world answers like steps differently before and after a place in a log.

Who logged decides which observations and actions occur, but not the reward and the next observation
that follow them. So each later step's response is forecast twice, from its nearest earlier steps
and from its nearest later ones. In a world that is the same, the later ones are no better unless
they are nearer, and those steps are left out.
"""

import jax
import numpy as np

from sparring.experience.log import Transitions
from sparring.learner.state import Tree

_MOST_EARLIER, _MOST_ASKED, _MOST_LATER = 8192, 1024, 512
_NEIGHBOURS, _MOST_NUMBERS, _FEWEST_EPISODES = 6, 128, 8
_CLEAR = 4.5
"""In standard errors."""
_LEAST_SHARE = 0.15
"""Of the squared error, that the later steps must save. A slow drift stays under it."""
_ROUNDING = 1e-3
"""In deviations. No more is left of a number that is all linear."""


def surprise(steps: Transitions, old: int) -> np.ndarray:
    """[N], how far each next observation is from a linear model of the first `old` steps."""
    rest = abs(_asked_and_answered(steps, old)[1][:, 1:])
    return np.asarray((rest / (rest.mean(0) + _ROUNDING)).mean(1))


def difference(steps: Transitions, place: int) -> float:
    """The share of a forecast's squared error that the later steps save, or 0 if it is unclear."""
    random, size = np.random.default_rng(0), len(steps.reward)
    earlier = random.permutation(place)[:_MOST_EARLIER]
    later = place + random.permutation(size - place)[:_MOST_ASKED]
    old, rows = len(earlier), np.append(earlier, later)
    if min(old, len(later)) <= _NEIGHBOURS:
        return 0
    asked, response = _asked_and_answered(jax.tree.map(lambda x: x[rows], steps), old)
    episode = np.append(0, (steps.terminated | steps.truncated).cumsum())[later]
    known = asked[: old + _MOST_LATER]
    apart = (asked[old:] ** 2).sum(1)[:, None] - 2 * asked[old:] @ known.T + (known**2).sum(1)
    apart += 1e-6 * random.random(apart.shape, np.float32)  # Chance picks among equal steps.
    # An episode may have a cause of its own that is not observed.
    apart[:, old:][episode[:, None] == episode[:_MOST_LATER]] = np.inf
    misses, distances = [], []
    for side in (slice(old), slice(old, len(known))):
        nearest = np.argpartition(apart[:, side], _NEIGHBOURS)[:, :_NEIGHBOURS]
        misses.append(response[side][nearest].mean(1) - response[old:])
        distances.append(np.take_along_axis(apart[:, side], nearest, 1).mean(1))
    fair = distances[0] <= distances[1]
    episodes, group = np.unique(episode[fair], return_inverse=True)
    if len(episodes) < _FEWEST_EPISODES:
        return 0
    # The same amount more or less for everything, as at a weekend, changes no policy.
    misses[0][:, 0] -= misses[0][fair, 0].mean()
    errors = np.square(misses)
    saved = np.zeros((len(episodes), response.shape[1]))
    np.add.at(saved, group, (errors[0] - errors[1])[fair])
    shares = saved.sum(0) / (errors[0][fair].sum(0) + 1e-30)
    clear = saved.mean(0) > _CLEAR * saved.std(0, ddof=1) / np.sqrt(len(saved))
    # A stretch of one reward is the end of a sorted file, and would teach nothing.
    varies = np.ptp(response[old:], axis=0) > 0
    return float(shares[clear & varies & (shares > _LEAST_SHARE)].max(initial=0))


def _asked_and_answered(steps: Transitions, old: int) -> tuple[np.ndarray, np.ndarray]:
    """[N, ...], the observations with the actions, and the rewards with the next observations.

    The latter lack what is linear in the first `old` steps, so that far neighbours can tell too.
    """
    seen, action = _numbers(steps.observation), _numbers(steps.action)
    if np.issubdtype(steps.action.dtype, np.integer):
        action = np.column_stack([c[:, None] == np.unique(c)[:_MOST_NUMBERS] for c in action.T])
    asked = np.column_stack(
        [_standardised(part) / np.sqrt(part.shape[1]) for part in (seen, action * 1.0)]
    )
    if steps.terminated.all():
        return asked, steps.reward[:, None].astype(float)
    goes_on = ~steps.terminated[:, None]
    given = goes_on * np.column_stack([asked, np.ones(len(asked))])
    led_to = _standardised(np.where(goes_on, _numbers(steps.next_observation), seen)) * goes_on
    fitted = np.random.default_rng(0).permutation(old)[:_MOST_EARLIER]
    rest = led_to - given @ np.linalg.lstsq(given[fitted], led_to[fitted], rcond=1e-6)[0]
    return asked, np.column_stack([steps.reward, np.where(abs(rest) > _ROUNDING, rest, 0)])


def _numbers(parts: Tree) -> np.ndarray:
    """[N, D]. A wide part, such as a picture, gives the means of neighbouring numbers."""

    def few(part: np.ndarray) -> np.ndarray:
        flat = part.reshape(len(part), -1)
        edges = np.linspace(0, flat.shape[1], min(flat.shape[1], _MOST_NUMBERS) + 1).astype(int)
        return np.asarray(np.add.reduceat(flat, edges[:-1], axis=1, dtype=float) / np.diff(edges))

    return np.column_stack([few(part) for part in jax.tree.leaves(parts)])


def _standardised(values: np.ndarray) -> np.ndarray:
    deviation = values.std(0) + 1e-9 * abs(values.mean(0)) + 1e-30
    return np.asarray((values - values.mean(0)) / deviation)
