"""Turning each update's numbers into the rows of a metrics log."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparring.common.errors import SparringError

Row = dict[str, float]
TIMERS = ("data", "update", "validation", "saving")


class DivergedError(SparringError):
    """Training produced a NaN or an infinity."""


def is_loss(name: str) -> bool:
    return name == "loss" or name.endswith("_loss")


class MetricsLog:
    """Averages updates into rows. Each row has `update`, the line's count at its end."""

    def __init__(self, rows: list[Row], steps_per_update: int, sink: Callable[[Row], None]) -> None:
        self.rows = list(rows)
        self._steps_per_update = steps_per_update
        self._sink = sink
        self._restart()

    def _restart(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._seconds = dict.fromkeys(TIMERS, 0.0)
        self._updates = 0
        self._since = time.perf_counter()

    @contextmanager
    def timer(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[name] += time.perf_counter() - started

    def add(self, count: int, values: Row) -> None:
        for name, value in values.items():
            if math.isfinite(value):
                self._values[name].append(value)
            elif is_loss(name):
                raise DivergedError(f"{name} became {value} in update {count}")
        self._updates += 1

    def flush(self, update: int, extra: Row | None = None) -> None:
        if not self._updates and extra is None:
            return
        row: Row = {"update": update}
        row |= {name: sum(values) / len(values) for name, values in self._values.items()}
        row |= {name: value for name, value in (extra or {}).items() if math.isfinite(value)}
        row |= {f"time/{name}": seconds for name, seconds in self._seconds.items()}
        if self._updates:
            elapsed = time.perf_counter() - self._since
            row["time/steps_per_second"] = self._updates * self._steps_per_update / elapsed
        self.rows.append(row)
        self._sink(row)
        self._restart()


def final_losses(rows: list[Row]) -> Row:
    """Each loss, averaged over the last quarter of the rows that have it."""
    losses = {}
    for name in dict.fromkeys(name for row in rows for name in row if is_loss(name)):
        values = [row[name] for row in rows if name in row]
        last = values[-max(len(values) // 4, 1) :]
        losses[name] = sum(last) / len(last)
    return losses


def total_seconds(rows: list[Row]) -> Row:
    return {name: round(sum(row[f"time/{name}"] for row in rows), 3) for name in TIMERS}
