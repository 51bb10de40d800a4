"""Finding decisions that a log holds twice, whatever has become of their rewards and their order.

Honest logs repeat observations, and mostly answer them alike. What they cannot do is repeat the
controller's random draws, and the logged probabilities say how unlikely each such match is.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from sparring.data.tables.links import mixed
from sparring.store.passages import window_hashes

DECIDED = "decided/"
"""A dataset's blobs with a `SKETCH` of each row that has a mark, in the same order."""
SKETCH = np.dtype([("seen", "<u8"), ("action", "<u4"), ("chance", "<f4"), ("row", "<i8")])
_DROPPED_BITS = 13
"""Of a float32. Three digits stay, so most numbers match after a program has saved them anew."""
_RUN_BITS, _LONGEST_RUN = 100, 1000
_PROOF_BITS, _SPARED = 25, 0.1


def sketch(
    observed: Iterable[np.ndarray], action: np.ndarray, chance: np.ndarray | float, row: np.ndarray
) -> np.ndarray:
    """`chance` is that of the action, or any upper bound of it."""
    found = np.zeros(len(row), SKETCH)
    found["seen"] = rounded_hash(observed)
    found["action"], found["row"] = _rounded_hash(action) >> 32, row
    found["chance"] = np.nan_to_num(chance, nan=1)
    return found


def rounded_hash(parts: Iterable[np.ndarray]) -> np.ndarray:
    """[N], of parts that are each [N, ...]."""
    found = np.zeros(1, np.uint64)
    for part in parts:
        found = mixed(found + _rounded_hash(part))
    return found


def checks_of(rows: Any, observed: Sequence[str]) -> dict[str, np.ndarray]:
    """The `CHECKS` of named rows. `observed` names the columns of the observation."""
    checked = {
        "decided": (*observed, "action"),
        "reward": ("reward",),
        "rest": ("probability", "role", "truncated"),
    }
    return {key: rounded_hash(rows[name] for name in own) >> 48 for key, own in checked.items()}


def unrepeated(
    earlier: np.ndarray, files: list[np.ndarray], known: list[np.ndarray]
) -> list[np.ndarray]:
    """For the sketches of each file, which rows are in no other place, nor `known` to be old.

    A file that has old rows among its new ones has been sorted, perhaps by what happened. Then
    none of it counts, since its new rows cannot all be told from the old.
    """
    rows, sizes = np.concatenate([earlier, *files]), [len(each) for each in (earlier, *files)]
    starts, owner = np.cumsum(sizes), np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    in_runs, (twin, twins) = _in_runs(rows, len(earlier)), _twins(rows["seen"])
    has_twin, found = twins > 0, []
    for number, (own, old) in enumerate(zip(files, known, strict=True), 1):
        part = slice(starts[number - 1], starts[number])
        old, agrees = old | in_runs[part], rows["action"][twin[part]] == own["action"]
        elsewhere = has_twin[part] & (owner[twin[part]] != number)
        if _copied(agrees[tested := elsewhere & ~old], own["chance"][tested]):
            old |= elsewhere
        new = ~old
        if len(places := np.flatnonzero(old)):
            among, span = new[places[0] : places[-1]].sum(), slice(places[0], places[-1])
            new[span if among <= 0.01 * new.sum() else slice(None)] = False
        if _copied(agrees[tested := has_twin[part] & ~elsewhere & new], own["chance"][tested]):
            new &= ~has_twin[part]
        # A few copies prove nothing, but where most rows are distinct the gate can spare them.
        if (has_twin[part] & new).sum() <= _SPARED * new.sum():
            new &= twins[part] != 1
        found.append(new)
    return found


def first_of_each(files: list[np.ndarray]) -> np.ndarray:
    """Which of all these files' rows are no copies of rows before them."""
    rows = np.concatenate(files)
    kept = ~_in_runs(rows, 0, but_first=True)
    rest = rows[kept]
    twin, twins = _twins(rest["seen"])
    if _copied((rest["action"][twin] == rest["action"])[twins > 0], rest["chance"][twins > 0]):
        kept[kept] = np.isin(np.arange(len(rest)), np.unique(rest["seen"], return_index=True)[1])
    return kept


def _in_runs(rows: np.ndarray, first_new: int, *, but_first: bool = False) -> np.ndarray:
    """Which rows lie in a stretch that recurs, and is too unlikely to have been drawn twice."""
    marks = mixed(rows["seen"]) + rows["action"]
    # Sorting puts equal rows together, which is no coincidence.
    bits = -np.log2(rows["chance"].astype(float)) * (marks != np.roll(marks, 1))
    usual = bits[first_new:].sum() / max(len(rows) - first_new, 1)
    length = int(_RUN_BITS / max(usual, _RUN_BITS / _LONGEST_RUN)) + 1
    if len(rows) <= length:
        return np.zeros(len(rows), bool)
    hashes, total = window_hashes(marks, length), np.append(0, bits.cumsum())
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    recurs = first[group] < np.arange(len(group)) if but_first else np.bincount(group)[group] > 1
    proves = recurs & (total[length:] - total[:-length] >= _RUN_BITS / 2)
    stretches = ndimage.label(recurs)[0]
    begun = np.isin(stretches, stretches[proves]).cumsum()
    return np.asarray(np.pad(begun, (0, length - 1), "edge") > np.pad(begun, (length, 0))[:-1])


def _twins(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of a random other row with the same observation, and how many there are."""
    order = np.random.default_rng(0).permutation(len(seen))
    order = order[np.argsort(seen[order], kind="stable")]
    before, twin = np.roll(order, 1), np.empty_like(order)
    twin[order] = np.where(seen[before] == seen[order], before, np.roll(order, -1))
    group, twins = np.cumsum(seen[before] != seen[order]), np.empty_like(order)
    twins[order] = np.bincount(group)[group] - 1
    return twin, twins


def _copied(agrees: np.ndarray, chance: np.ndarray) -> bool:
    """Whether rows took their twins' actions too often. Fresh weights have a mean of at most 1.

    The bet is against a mean of 1.5, which leaves room for rounded probabilities.
    """
    gains = agrees / chance.astype(float) / 1.5 - 1
    return any(np.log2(1 + stake * gains).sum() > _PROOF_BITS for stake in (0.9, 0.1, 0.01))


def _rounded_hash(values: np.ndarray) -> np.ndarray:
    """Whole numbers may be names, so they stay as they are."""
    flat = values.reshape(len(values), -1 if len(values) else 1).astype(np.float32) + np.float32(0)
    bits = flat.view(np.uint32)
    rounded = (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS << _DROPPED_BITS
    bits = np.where(flat == np.rint(flat), bits, rounded)
    return mixed(bits @ mixed(np.arange(bits.shape[1])))
