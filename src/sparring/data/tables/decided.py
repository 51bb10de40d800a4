"""The decision log as a dataset: a stretch of its settled rows, which stay where they are."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sparring.data.tables.links import mixed
from sparring.envs.spaces import choices
from sparring.store.decisions.rows import observed
from sparring.store.records.checksummed_json import Document

if TYPE_CHECKING:
    from sparring.data.tables.layout import Layout

READER = "decision log"
SPACES = "spaces.json"
"""The blob with the spaces that rows must fit. It holds null if the method declares none."""
_MOST_ROWS, _MOST_BYTES = 400_000, 256 << 20
_FEWEST_REWARDS, _MOST_OUTAGES, _SHORTEST_OUTAGE, _RARITY = 100, 3, 16, 5


class Stretch(Document):
    """The summary of such a dataset. Its counts are of the whole log, up to `end`."""

    end: int = 0
    """The position after its last row."""
    fresh: int = 0
    """Half of the episodes that begin at this position or later are held out."""
    held_out: int = 0
    """Their rows."""
    episodes: int = 0
    steps: int = 0
    skipped: int = 0


def layout_of(spaces: dict[str, Any] | None) -> "Layout | None":
    """Gymnasium is imported late, since every run's first step imports this module."""
    if not spaces:
        return None
    from sparring.data.tables.layout import Layout

    return Layout(spaces)


def most_fresh(row_bytes: int) -> int:
    """How many of a night's newest rows are shared with the gate, which holds them in memory."""
    return max(min(_MOST_ROWS, _MOST_BYTES // max(row_bytes, 1)), 1)


def is_drawn(episodes: np.ndarray) -> np.ndarray:
    """Which episodes are held out. Nothing that happens in an episode has a part in it."""
    return np.asarray(mixed(episodes) >> 63 == 1)


def drawn_since(rows: np.ndarray, fresh: int) -> np.ndarray:
    """Which of these rows are held out. They must include all from position `fresh` on."""
    begun = rows["episode"][(rows["step"] == 0) & (rows["position"] >= fresh)]
    return np.isin(rows["episode"], begun[is_drawn(begun)])


def faults(rows: np.ndarray, layout: "Layout | None") -> Iterator[tuple[str, Any]]:
    """Each thing that can be wrong, with the rows for which it is."""
    columns = observed(rows) | {"action": rows["action"]}
    flat = {name: column.reshape(len(rows), -1) for name, column in columns.items()}
    yield "the probability is not positive", ~(rows["probability"] > 0)
    for name, values in flat.items():
        yield f"{name} is not finite", ~np.isfinite(values).all(1)
    if not layout:
        return
    shapes = {field.name: field.shape for field in layout.observed}
    if shapes | {"action": layout.action_shape} != {n: c.shape[1:] for n, c in columns.items()}:
        yield "the row is not of this line's spaces", np.ones(len(rows), bool)
        return
    for field in layout.observed:
        yield f"{field.name} is outside its space", field.outside(flat[field.name]).any(1)
    counts = choices(layout.actions)
    chosen = flat["action"][:, : len(counts)]
    yield "the action is outside its space", ((chosen < 0) | (chosen >= counts)).any(1)


def usable(rows: np.ndarray, layout: "Layout | None") -> np.ndarray:
    return ~np.any([wrong for _, wrong in faults(rows, layout)], axis=0)


def in_outages(rows: np.ndarray) -> np.ndarray:
    """Which rows, in the order made, lie in a stretch without rewards that is unlike the others.

    A client may send only the rewards that differ from the default, so other gaps are outcomes.
    """
    came = ~rows["missing"]
    if came.sum() < _FEWEST_REWARDS:
        return np.zeros(len(rows), bool)
    stretch = came.cumsum()
    lengths = np.bincount(stretch, ~came)
    least = max(_RARITY * np.sort(lengths)[-_MOST_OUTAGES - 1], _SHORTEST_OUTAGE)
    # Episodes that run side by side, and are paid only at their ends, leave such a stretch too.
    paid_last = np.setdiff1d(*(rows["episode"][came & (rows["done"] == end)] for end in (1, 0)))
    return np.asarray(~came & (lengths[stretch] >= least) & ~np.isin(rows["episode"], paid_last))


def in_episodes(episode: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that gives episodes one after another, as they first appear, each step by step.

    The second array says, in that order, whether the row before is the step before.
    """
    _, first, group = np.unique(episode, return_index=True, return_inverse=True)
    order = np.lexsort((step, first[group]))
    follows = np.zeros(len(order), bool)
    follows[1:] = (np.diff(group[order]) == 0) & (np.diff(step[order]) == 1)
    return order, follows


def unbroken(episode: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The rows that no gap parts from their episode's step 0, in the order of `in_episodes`."""
    order, follows = in_episodes(episode, step)
    heads = np.maximum.accumulate(np.where(follows, 0, np.arange(len(order))))
    return order[step[order][heads] == 0]
