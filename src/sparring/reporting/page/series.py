"""The series that training logged, thinned out to what a chart can show."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from sparring.reporting.page.charts import Point

T = TypeVar("T")

METRICS_BLOB = "metrics.jsonl"
MAX_POINTS = 160
_AXES = ("update", "generation")


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most that many, spread from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def read_series(logs: Mapping[int, bytes]) -> dict[str, list[Point]]:
    """Each name's values, from the logs of some generations.

    Generation 7's updates lie between 6 and 7. Counting updates instead would run backwards
    after a rollback.
    """
    series: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for generation, log in sorted(logs.items()):
        rows = json.loads(b"[" + b",".join(log.splitlines()) + b"]")
        for index, row in enumerate(rows, 1):
            x = max(generation - 1 + index / len(rows), 0)
            for name, value in row.items():
                series[name].append((x, value))
    return {name: list(_averaged(values)) for name, values in series.items() if name not in _AXES}


def _averaged(values: Sequence[tuple[float, float]]) -> Iterable[Point]:
    size = -(-len(values) // MAX_POINTS)
    for start in range(0, len(values), size):
        xs, ys = zip(*values[start : start + size], strict=True)
        yield Point(xs[-1], sum(ys) / len(ys))
