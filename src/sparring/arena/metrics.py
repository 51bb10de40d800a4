"""The chain of `evaluate.metrics`: each metric starts empty, takes records in, and sums up."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparring.arena.evidence import Records
from sparring.recipe.sections.metrics import Metric

MOST_STORED = 10_000


class Reduction(NamedTuple):
    init: Callable[[], Any]
    update: Callable[[Any, Records], Any]
    aggregate: Callable[[Any], Any]


def _mean(read: Callable[[Records], np.ndarray]) -> Reduction:
    def update(sums: tuple[float, int], records: Records) -> tuple[float, int]:
        values = read(records)
        return sums[0] + float(values.sum(dtype=np.float64)), sums[1] + values.size

    return Reduction(lambda: (0.0, 0), update, lambda sums: sums[0] / sums[1])


def _confusion() -> Reduction:
    def update(counts: Counter[Any], records: Records) -> Counter[Any]:
        pairs = zip(records["target"].tolist(), records["action"].tolist(), strict=True)
        return counts + Counter(pairs)

    def aggregate(counts: Counter[Any]) -> list[list[int]]:
        labels = range(1 + max(map(max, counts)))
        return [[counts[target, action] for action in labels] for target in labels]

    return Reduction(Counter, update, aggregate)


def _store(field: str) -> Reduction:
    def update(kept: list[Any], records: Records) -> list[Any]:
        return [*kept, *records[field][: MOST_STORED - len(kept)].tolist()]

    return Reduction(list, update, list)


def _reduction(metric: Metric) -> Reduction:
    field = str(metric.field)
    return {
        "accuracy": _mean(lambda records: records["action"] == records["target"]),
        "confusion": _confusion(),
        "mean": _mean(lambda records: records[field]),
        "store": _store(field),
    }[metric.name]


def _groups(metric: Metric, records: Records) -> Iterable[tuple[str, Records]]:
    if metric.by is None:
        yield metric.label, records
        return
    values = np.array([str(value) for value in records[metric.by].tolist()])
    for value in np.unique(values):
        part = {name: records[name][values == value] for name in metric.reads}
        yield f"{metric.label}/{metric.by}={value}", part


def run_chain(
    chain: Sequence[Metric], batches: Iterable[Records], schedules: Mapping[str, float]
) -> tuple[dict[str, Any], set[str]]:
    """The results by name, ready for JSON; and the fields that were asked for but did not come."""
    running: dict[str, tuple[Reduction, Any]] = {}
    missing: set[str] = set()
    reading = [metric for metric in chain if metric.reads]
    for records in batches if reading else ():
        for metric in reading:
            absent = set(metric.reads) - set(records)
            missing |= absent
            if absent or not len(records[metric.reads[0]]):
                continue
            for name, part in _groups(metric, records):
                reduction, state = running.get(name) or ((new := _reduction(metric)), new.init())
                running[name] = reduction, reduction.update(state, part)
    results = {name: reduction.aggregate(state) for name, (reduction, state) in running.items()}
    if any(metric.name == "schedules" for metric in chain):
        results |= {f"schedules/{key}": value for key, value in schedules.items()}
    return {name: _finite(value) for name, value in sorted(results.items())}, missing


def _finite(value: Any) -> Any:
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
