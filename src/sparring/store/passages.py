"""Finding a log's rows again, in whatever file or format they have been saved.

Each row has a *mark*, the hash of all that was read of it. A *passage* is one hash of the marks of
a whole file in their order, so it can be kept when the rows are forgotten. Single rows are never
compared here, since honest logs repeat them.
"""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import DTypeLike

from sparring.store.data_files import DataFile, Passage, files_in
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store, blob_key

MARKS = "marks/"
"""A dataset's blobs with the marks of its files' rows, in the order of its list of files."""
_BASE = 0x9E3779B97F4A7C15
_LEAST_BITS, _ROWS_WEIGHED = 40, 100_000


def passage_of(marks: np.ndarray) -> Passage | None:
    """None if the rows are so few, or so alike, that another log could repeat them by chance."""
    counts = np.unique(marks[:_ROWS_WEIGHED], return_counts=True)[1]
    if counts @ np.log2(counts.sum() / counts) < _LEAST_BITS:
        return None
    return len(marks), f"{int(marks @ _powers(len(marks))):016x}"


def unordered(marks: np.ndarray) -> str | None:
    """A hash that sorting leaves alone. None if another log could have these rows by chance."""
    kinds = np.count_nonzero(np.diff(np.sort(marks))) + 1
    if kinds < _LEAST_BITS:  # The count of each kind of row is worth a bit.
        return None
    return f"{len(marks)} {int(marks @ (marks >> np.uint64(32) | np.uint64(1))):016x}"


def occurrences(marks: np.ndarray, passages: Collection[Passage]) -> Iterator[tuple[Passage, int]]:
    """Each passage that lies among these marks, with the place where it starts (Rabin–Karp)."""
    if not (fitting := [each for each in passages if each[0] <= len(marks)]):
        return
    powers = _powers(len(marks))
    sums = np.insert(np.cumsum(marks * powers), 0, 0)
    for passage in fitting:
        windows = sums[passage[0] :] - sums[: -passage[0]]
        moved = powers[: len(windows)] * np.uint64(int(passage[1], 16))
        yield from ((passage, start) for start in np.flatnonzero(windows == moved).tolist())


def repeating(
    store: Store, dataset: Manifest, passages: Collection[Passage]
) -> Iterator[tuple[DataFile, Passage]]:
    """The dataset's files that hold one of the passages. None is found once it has been pruned."""
    for file, marks in marks_by_file(store, dataset) if passages else ():
        yield from ((file, passage) for passage, _ in occurrences(marks, passages))


def marks_by_file(
    store: Store, dataset: Manifest, prefix: str = MARKS, kind: DTypeLike = "<u8"
) -> Iterator[tuple[DataFile, np.ndarray]]:
    """With another `prefix`, what else the dataset keeps for each row that has a mark."""
    if (marks := stored_column(store, dataset, prefix, kind)) is not None:
        yield from by_file(store, dataset, marks)


def stored_column(
    store: Store, dataset: Manifest, prefix: str, kind: DTypeLike
) -> np.ndarray | None:
    """None if the dataset has no such blobs, or has lost them."""
    names = sorted(name for name in dataset.blobs if name.startswith(prefix))
    if names and any(store.objects.list(blob_key(dataset.id, dataset.blobs[names[0]]))):
        with store.skip_damaged():
            return np.frombuffer(b"".join(store.read(dataset, name) for name in names), kind)
    return None


def by_file(
    store: Store, dataset: Manifest, column: np.ndarray
) -> Iterator[tuple[DataFile, np.ndarray]]:
    for file in files_in(store, dataset) or ():
        own, column = np.split(column, [file.rows or 0])
        yield file, own


def window_hashes(marks: np.ndarray, length: int) -> np.ndarray:
    """A hash of each stretch of so many marks, whatever its place."""
    sums = np.insert(np.cumsum(marks * _powers(len(marks))), 0, 0)
    windows = sums[length:] - sums[:-length]
    return np.asarray(windows * _powers(len(windows), pow(_BASE, -1, 1 << 64)))


def _powers(count: int, base: int = _BASE) -> np.ndarray:
    return np.cumprod(np.insert(np.full(count - 1, base, np.uint64), 0, 1))
