"""Finding a log's rows again, in whatever file or format they have been saved.

Each row has a *mark*, the hash of all that was read of it. A *passage* is one hash of the marks of
a whole file in their order, so it can be kept when the rows are forgotten. Single rows are never
compared, since honest logs repeat them.
"""

from collections.abc import Collection, Iterator

import numpy as np

from sparring.store.data_files import DataFile, Passage, files_in
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store, blob_key

MARKS = "marks/"
"""A dataset's blobs with the marks of its files' rows, in the order of its list of files."""
_BASE = 0x9E3779B97F4A7C15
_FEW = 10
_LEAST_BITS, _ROWS_WEIGHED = 40, 100_000


def passage_of(marks: np.ndarray) -> Passage | None:
    """None if the rows are so few, or so alike, that another log could repeat them by chance."""
    counts = np.unique(marks[:_ROWS_WEIGHED], return_counts=True)[1]
    if counts @ np.log2(counts.sum() / counts) < _LEAST_BITS:
        return None
    return len(marks), f"{int(marks @ _powers(len(marks))):016x}"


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


def marks_by_file(store: Store, dataset: Manifest) -> Iterator[tuple[DataFile, np.ndarray]]:
    if not (names := sorted(name for name in dataset.blobs if name.startswith(MARKS))):
        return
    if not any(store.objects.list(blob_key(dataset.id, dataset.blobs[names[0]]))):
        return
    with store.skip_damaged():
        marks = np.frombuffer(b"".join(store.read(dataset, name) for name in names), "<u8")
        for file in files_in(store, dataset) or ():
            own, marks = np.split(marks, [file.rows or 0])
            yield file, own


def repeated_rows(files: list[np.ndarray], earlier: np.ndarray) -> list[int]:
    """How many first rows of each file it takes to cover all that it repeats of the earlier rows.

    They are found by runs that are too long to recur by chance. If far more single rows recur than
    do among the earlier ones, the file has them in another order, and all of it counts.
    """
    if not len(earlier):
        return [0] * len(files)
    rows, counts = np.unique(earlier, return_counts=True)
    bits = float(counts @ np.log2(len(earlier) / counts)) / len(earlier)
    length = min(int(2 * _LEAST_BITS / max(bits, 1 / 8)) + 1, len(earlier))

    def runs(marks: np.ndarray) -> np.ndarray:
        if len(marks) < length:
            return marks[:0]
        return np.lib.stride_tricks.sliding_window_view(marks, length) @ _powers(length)

    def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
        return np.asarray(ordered[np.searchsorted(ordered, values) % len(ordered)] == values)

    earlier_runs, by_chance, found = np.sort(runs(earlier)), 1 - len(rows) / len(earlier), []
    for marks in files:
        known = int(np.flatnonzero(among(runs(marks), earlier_runs)).max(initial=-length)) + length
        is_shuffled = among(marks[known:], rows).sum() > _FEW * (1 + by_chance * len(marks[known:]))
        found.append(len(marks) if is_shuffled else known)
    return found


def _powers(count: int) -> np.ndarray:
    return np.cumprod(np.insert(np.full(count - 1, _BASE, np.uint64), 0, 1))
