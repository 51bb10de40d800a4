"""Knowing a log's row by its name: its episode and step, or its decision's id.

Logs may use their names anew each day, and then some namesakes are equal by chance. So no row is
judged alone. Namesakes are the same rows only if they agree far better than other rows do.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparring.store.data_files import DataFile
from sparring.store.passages import by_file, stored_column
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store

NAMES = "names/"
"""A dataset's blobs with a `NAMED` for each stored row, if its logs name their rows."""
CHECKS = ("decided", "reward", "rest")
"""Short hashes of the observation with the action, of the reward, and of the other cells."""
NAMED = np.dtype([("name", "<u8"), *((check, "<u2") for check in CHECKS)])
"""The name is a hash. It is 0 for what is no row of the file, such as a next observation."""
_LEAST_TELLING, _PROOF_BITS = 12, 30


def agree(one: Any, other: Any, share: float, checks: Sequence[str] = CHECKS) -> bool:
    """Whether namesakes, in the order of their names, differ in at most this share of chance."""
    edits = np.log2(max(len(one["name"]), 1)) / 2  # In a constant column, chance allows for none.
    counts = (_differences(one[check], other[check]) for check in checks)
    return all(found <= share * by_chance + edits for found, by_chance in counts)


def are_telling(one: Any, other: Any) -> bool:
    """Whether enough namesakes agree in what differs from row to row."""
    differing, by_chance = _differences(one["decided"], other["decided"])
    return by_chance - 2 * differing >= _LEAST_TELLING


def in_copied_groups(one: Any, other: Any, group: np.ndarray) -> np.ndarray:
    """Which namesakes lie in a group that has no difference, where the other groups have many."""
    group, equal = np.unique(group, return_inverse=True)[1], one["decided"] == other["decided"]
    whole = np.bincount(group, ~equal) == 0
    chance = (equal[~whole[group]].sum() + 1) / ((~whole[group]).sum() + 1)
    # Only distinct rows count, since an idle day equals any other idle day.
    distinct = np.bincount(np.unique(group << 16 | one["decided"]) >> 16)
    proved = (distinct >= _LEAST_TELLING) & (-np.log2(chance) * distinct >= _PROOF_BITS)
    return np.asarray((whole & proved)[group])


def are_drawn_anew(newer: np.ndarray, older: np.ndarray) -> bool:
    """Whether namesakes' rewards, in the order of their names, differ as those of two days would.

    Rewards that come late mostly replace one placeholder or move one way, and corrections are few
    or small.
    """
    steps, changed = newer - older, newer != older
    if changed.sum() < _LEAST_TELLING:
        return False
    placeholders = np.unique(older[changed], return_counts=True)[1].max()
    alike = max(placeholders, (steps > 0).sum(), (steps < 0).sum())
    by_chance = abs(newer - np.roll(older, 1)).sum()
    return bool(alike < 0.75 * changed.sum() and 3 * abs(steps).sum() > by_chance)


def among(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of a file's rows are `known`, which is sorted by name, even if some were edited."""
    places, namesakes = _namesakes(rows, known)
    # Beside a known row's own copy, another decision of that name is no edit of it.
    same = rows["decided"][places] == namesakes["decided"]
    kept = same | ~np.isin(namesakes["name"], namesakes["name"][same])
    places, namesakes = places[kept], namesakes[kept]
    own, found = rows[places], np.zeros(len(rows), bool)
    found[places] = are_telling(own, namesakes) and agree(own, namesakes, 0.5)
    return found


def without(rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The rows, sorted by name, that another file does not have exactly as they are."""
    places, namesakes = _namesakes(shared := other[among(other, rows)], rows)
    return np.asarray(rows[~np.isin(rows["name"], namesakes["name"][shared[places] == namesakes])])


def by_name(rows: np.ndarray) -> np.ndarray:
    return rows[np.unique(rows["name"], return_index=True)[1]]


def names_by_file(store: Store, dataset: Manifest) -> Iterator[tuple[DataFile, np.ndarray]]:
    if (rows := stored_column(store, dataset, NAMES, NAMED)) is not None:
        yield from by_file(store, dataset, rows[rows["name"] > 0])


def _namesakes(rows: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows that have one among the `known`, in the order of names, and those."""
    order = np.argsort(rows["name"])[: None if len(known) else 0]
    names = rows["name"][order]
    nearest = known[np.searchsorted(known["name"], names).clip(max=len(known) - 1)]
    return order[found := nearest["name"] == names], nearest[found]


def _differences(one: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    """Between namesakes, and between rows that have nothing to do with each other."""
    return int((one != other).sum()), int((one != np.roll(other, 1)).sum())
