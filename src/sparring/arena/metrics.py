"""The chain of `evaluate.metrics`: each batch of records gives a part, and the parts add up."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sparring.arena.evidence import Records
from sparring.recipe.sections.metrics import Metric

MOST_STORED = 10_000


def _added(metric: Metric, total: Any, records: Records) -> Any:
    """The running `total`, which is None at first, with one more batch."""
    columns = [records[name] for name in metric.reads]
    if metric.name == "store":
        kept = total or []
        return kept + columns[0][: MOST_STORED - len(kept)].tolist()
    if metric.name == "confusion":
        pairs = zip(records["target"].tolist(), records["action"].tolist(), strict=True)
        return (total or Counter()) + Counter(pairs)
    values = columns[0] == columns[1] if metric.name == "accuracy" else columns[0]
    summed, count = total or (0.0, 0)
    return summed + float(values.sum(dtype=np.float64)), count + values.size


def _result(metric: Metric, total: Any) -> Any:
    if metric.name == "confusion":
        labels = range(1 + max(map(max, total)))
        return [[total[target, action] for action in labels] for target in labels]
    return total if metric.name == "store" else total[0] / total[1]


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
    running: dict[tuple[str, Metric], Any] = {}
    missing: set[str] = set()
    reading = [metric for metric in chain if metric.reads]
    for records in batches if reading else ():
        for metric in reading:
            absent = set(metric.reads) - set(records)
            missing |= absent
            if absent or not len(records[metric.reads[0]]):
                continue
            for name, part in _groups(metric, records):
                running[name, metric] = _added(metric, running.get((name, metric)), part)
    results = {name: _result(metric, total) for (name, metric), total in running.items()}
    if any(metric.name == "schedules" for metric in chain):
        results |= {f"schedules/{key}": value for key, value in schedules.items()}
    return {name: _finite(value) for name, value in sorted(results.items())}, missing


def _finite(value: Any) -> Any:
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
