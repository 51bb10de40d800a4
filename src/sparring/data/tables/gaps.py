"""Why the rows of a log do not join into episodes, when that is more than a few lost steps."""

import numpy as np

from sparring.data.tables.settings import Columns

FEWEST = 10
"""Fewer faulty rows than this may be chance, such as the episodes that a log has just begun."""
_RENUMBER = (
    "Name a column that rises by one along each episode. Or remove data.columns.step, if each "
    "episode's rows are in order in one file."
)


def stranded(rows: dict[str, np.ndarray], columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Which rows lack a next one and cannot be said to wait for it, and how `step` goes on there.

    `rows` has each row's `episode`, `step` and `digest`, and whether it `lacks` its next.
    """
    if not columns.step:  # An episode then stays in its file, so nothing more can come.
        return np.flatnonzero(rows["lacks"]), np.zeros(0, int)
    order = np.lexsort((rows["digest"], rows["step"], rows["episode"]))
    same, rise = np.diff(rows["episode"][order]) == 0, np.diff(rows["step"][order])
    is_copy = (rise == 0) & (np.diff(rows["digest"][order]) == 0)
    lost = rows["lacks"][order[:-1]] & same & ~is_copy
    return order[:-1][lost], rise[lost]


def why_stranded(rises: np.ndarray, columns: Columns) -> str:
    """The cause and the way out. Without `rises`, the rows are the last of their episodes."""
    if not len(rises):
        return (
            f"Check that all rows of an episode agree in {columns.episode!r} (data.columns."
            "episode), that `terminated` or `truncated` marks only its last row, and that `step` "
            "is named if it spans files."
        )
    step = f"The column {columns.step!r} (data.columns.step)"
    values, counts = np.unique(rises, return_counts=True)
    if 2 * counts[values <= 1].sum() > len(rises):
        return (
            f"{step} has the same value in different rows of one {columns.episode!r}. Name enough "
            f"columns in data.columns.episode to tell the episodes apart. {_RENUMBER}"
        )
    if 2 * counts.max() > len(rises):
        return f"{step} rises by {values[counts.argmax()]:,}, not by 1. {_RENUMBER}"
    return (
        f"{step} rises by {values[values > 1][0]:,} to {values[-1]:,}, not by 1. {_RENUMBER} If "
        "the steps between are still to come, add their files, or set data.max_bad_share=1."
    )


def alone(lost: np.ndarray, columns: Columns) -> str:
    """`lost` says of each row after a first step whether the row before it is missing."""
    return (
        f"{lost.sum():,} of {len(lost):,} rows that {columns.step!r} (data.columns.step) puts "
        "after an episode's start have no row before them. Check that all rows of an episode "
        f"agree in {columns.episode!r} (data.columns.episode), and that it is no id of a single "
        "row. If the log has only begun, with one row of each episode, add its next file, or set "
        "data.max_bad_share=1."
    )


def counts_down(columns: Columns) -> str:
    return (
        f"The column {columns.step!r} (data.columns.step) is lowest in the rows that end their "
        f"episodes, so it seems to count down. {_RENUMBER}"
    )
