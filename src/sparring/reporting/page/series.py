"""The series that training logged, thinned out to what a chart can show."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sparring.reporting.page.charts import Point

METRICS_BLOB = "metrics.jsonl"
MAX_POINTS = 160
_AXES = ("update", "generation")

Series = dict[str, list[tuple[float, float]]]


def read_series(generation: int, log: bytes) -> Series:
    """Each name's values, with as much detail as the page of this or a later generation shows.

    Generation 7's updates lie between 6 and 7. Counting updates instead would run backwards
    after a rollback.
    """
    series: Series = defaultdict(list)
    rows = json.loads(b"[" + b",".join(log.splitlines()) + b"]")
    for index, row in enumerate(rows, 1):
        x = round(max(generation - 1 + index / len(rows), 0), 4)
        for name, value in row.items():
            series[name].append((x, value))
    most = _share(generation)
    return {name: _averaged(values, most) for name, values in series.items() if name not in _AXES}


def join_series(generations: Iterable[Series], latest: int) -> dict[str, list[Point]]:
    joined: Series = defaultdict(list)
    for series in generations:
        for name, values in series.items():
            joined[name] += _averaged(values, _share(latest))
    return {name: [Point(*p) for p in _averaged(own, MAX_POINTS)] for name, own in joined.items()}


def _share(generations: int) -> int:
    return max(MAX_POINTS // max(generations, 1), 1)


def _averaged(values: Sequence[tuple[float, float]], most: int) -> list[tuple[float, float]]:
    if len(values) <= most:
        return list(values)
    size = -(-len(values) // most)
    parts = (values[start : start + size] for start in range(0, len(values), size))
    return [(part[-1][0], sum(y for _, y in part) / len(part)) for part in parts]
