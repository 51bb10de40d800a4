"""How much a generation learns from its line's logs, and from which of their steps."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparring.experience.base import Experience
from sparring.experience.log import Transitions
from sparring.experience.logged import LoggedSteps
from sparring.store.line import Line

_PASSES, _FEWEST_UPDATES, _MOST_UPDATES = 10, 1000, 50_000
_UPDATES_A_STEP, _LONGEST_EPISODE = 150, 100
_NIGHTS_READ, FEWEST_READ = 16, 2**16
_SHORTEST_NIGHT, _RAREST = 1000, 0.01


class Read(NamedTuple):
    """What a generation has read of the logs. Its summary keeps this for the next one."""

    arrival: Sequence[int] = ()
    """How far they went, as `LoggedSteps` says it."""
    rows: int = 0
    """How many of the newest rows are of the present world."""


def present_rows(experience: Experience, name: str) -> int:
    """How many rows the generation's training took to be of the present world."""
    train = Line(experience.store, name).id(experience.generation, "train")
    found = experience.store.find_undamaged(train)
    read = Read(**found.summary.get("logs", {})) if found else Read()
    # An imported checkpoint has read other logs.
    own = read.rows and list(read.arrival) == LoggedSteps(experience).arrival
    return read.rows if own else sys.maxsize


def data_updates(steps: Transitions, new: int, batch_size: int, pace: float = 1) -> int:
    """Some passes over the data, and time for values to travel back along its episodes.

    A network that knows all but the `new` steps needs only their share of that. Values travel
    `pace` times as fast as usual.
    """
    size, episodes = len(steps.reward), int((steps.terminated | steps.truncated).sum())
    passes = min(max(_PASSES * size // batch_size, _FEWEST_UPDATES), _MOST_UPDATES)
    travel = int(_UPDATES_A_STEP / pace) * min(size // max(episodes, 1) - 1, _LONGEST_EPISODE)
    return max((passes + travel) * min(new, size) // size, 1)


def most_read(new: int) -> int:
    """The most steps of a production log that a night reads, so that its cost stays level."""
    return max(_NIGHTS_READ * new, FEWEST_READ)


def weighted_places(
    steps: Transitions, new: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """[count] places among the steps, in which each appears as often as it should be drawn.

    A step that is k nights old weighs 1 / (k + 1). Among single decisions, a choice weighs more the
    less likely it was, since those that explore tell what the policy does not know. That biases no
    value, because the weight does not depend on the reward.
    """
    weights = 1 / (np.arange(len(steps.reward))[::-1] + max(new, _SHORTEST_NIGHT))
    if steps.terminated.all() and np.issubdtype(steps.action.dtype, np.integer):
        weights /= np.sqrt(np.exp(np.nan_to_num(steps.log_prob)).clip(_RAREST))
    edges = weights.cumsum()
    return np.searchsorted(edges, (np.arange(count) + rng.random()) * edges[-1] / count)
