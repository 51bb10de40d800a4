"""Noticing that a line has stopped improving."""

from collections.abc import Sequence
from itertools import takewhile

from sparring.store.generations import Row


def rejections_in_a_row(rows: Sequence[Row]) -> int:
    """How many of the newest challengers failed the gate.

    One that passed but was held back, as by a pinned champion, shows progress and ends the count.
    """
    return sum(1 for _ in takewhile(_rejected, reversed(rows)))


def stalled(rows: Sequence[Row], limit: int) -> bool:
    return rejections_in_a_row(rows) >= limit


def _rejected(row: Row) -> bool:
    return not row.promoted and not row.verdict.get("passed")
