"""The lines of a store, as Prometheus reads them.

A scrape is answered from memory. Between changes, a look at a line reads the same few small objects
whatever its age.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sparring.common import clock
from sparring.common.errors import CorruptError, InputError
from sparring.common.redaction import redact
from sparring.reporting import events
from sparring.reporting.view import view_line
from sparring.store.leases import open_runs
from sparring.store.line import Line
from sparring.store.outcomes import has_outcome_after
from sparring.store.store import Store
from sparring.store.sweeps import SWEEPS, is_trial
from sparring.store.tally import Tally, read_tally
from sparring.store.watched import ALARM_KINDS, read_watch

METRICS: dict[str, tuple[str, ...]] = {
    "good_night_age_seconds": ("Since a run last succeeded, or else since the line appeared.",),
    "max_age_seconds": ("The age at which a good night is overdue.",),
    "last_outcome": ("1 for the state in which the last run ended.", "state"),
    "running": ("1 while a run shows signs of life.",),
    "stalled": ("1 after evaluate.stall_after rejections in a row.",),
    "rejections_in_a_row": ("Challengers that the gate has rejected since the last passed.",),
    "champion": ("The champion's generation.",),
    "generation": ("The newest generation.",),
    "alarm": ("1 while an alarm of this kind stands.", "kind"),
    "accelerator_hours": ("Those of the runs that ended in a month, in UTC.", "month"),
    "month_accelerator_hours": ("Those of this month.",),
    "budget_accelerator_hours": ("The monthly budget in the last run's recipe.",),
    "unreadable": ("1 if the line is damaged, or of a later release.",),
}
"""Each gauge's name after `sparring_line_`, its meaning, and its label beside `line`."""

_STATES = ("succeeded", "failed", "cancelled")
_MONTHS_SHOWN = 13

Samples = dict[tuple[str, ...], float]
"""By a gauge's name, and the value of its own label if it has one."""


@dataclass(frozen=True)
class _Seen:
    appeared: float
    tally: Tally
    version: list[str] | None = None
    """The registry's, when `standing` was read."""
    standing: Samples | None = None
    live: Samples | None = None


class Lines(Collector):
    def __init__(self, uri: str, max_age: float | None, ages: Mapping[str, float | None]) -> None:
        """The lines in `ages` are shown even if the store lacks them. None is never overdue."""
        self._objects, self._max_age, self._ages = Store.open(uri).objects, max_age, ages
        self._seen = {name: _Seen(clock.now(), Tally()) for name in ages}
        self._sweeps: set[str] = set()
        self._read = 0.0

    def refresh(self) -> None:
        """Raises `StoreError`, and then goes on showing what it knew."""
        store = Store(self._objects)
        self._sweeps = set(self._objects.folders(SWEEPS))
        names = sorted({*store.line_names(), *self._ages})
        self._seen = dict(zip(names, store.each(self._look, names), strict=True))
        self._read = clock.now()

    def _look(self, name: str) -> _Seen:
        """One damaged line must not hide the others."""
        seen = self._seen.get(name) or _Seen(clock.now(), Tally())
        try:
            line = Line(Store(self._objects), name)
            if seen.version is None or has_outcome_after(line, seen.tally.last):
                seen = replace(seen, tally=read_tally(line), version=[], standing=None)
            if not self._is_nightly(name, seen):
                return seen
            version = [each.version for each in self._objects.list(line.registry_key)]
            if version != seen.version or seen.standing is None:
                seen = replace(seen, version=version, standing=_standing(line))
            return replace(seen, live=_live(line))
        except (CorruptError, InputError) as error:
            if ("unreadable",) not in (seen.live or {}):
                events.warn(redact(f"{name} cannot be read. {error}"))
            return replace(seen, version=None, live={("unreadable",): 1})

    def _is_nightly(self, name: str, seen: _Seen) -> bool:
        once = name in self._sweeps or name.endswith("-smoke") or is_trial(seen.tally.run_id)
        return name in self._ages or not once

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "sparring_store_read_timestamp_seconds",
            "When the exporter last read the whole store; 0 if it never has.",
            self._read,
        )
        gauges = {
            name: GaugeMetricFamily(f"sparring_line_{name}", meaning, labels=["line", *label])
            for name, (meaning, *label) in METRICS.items()
        }
        for line, seen in self._seen.items():
            for (name, *label), value in self._samples(line, seen).items():
                gauges[name].add_metric([line, *label], value)
        yield from gauges.values()

    def _samples(self, name: str, seen: _Seen) -> Samples:
        tally, now = seen.tally, clock.now()
        months = sorted(tally.accelerator_hours.items())[-_MONTHS_SHOWN:]
        samples: Samples = {("accelerator_hours", month): hours for month, hours in months}
        if months:
            month = f"{datetime.fromtimestamp(now, UTC):%Y-%m}"
            samples["month_accelerator_hours",] = tally.accelerator_hours.get(month, 0)
        if tally.budget is not None:
            samples["budget_accelerator_hours",] = tally.budget
        if not self._is_nightly(name, seen):
            return samples
        when = tally.last_succeeded or tally.first_ended
        since = datetime.fromisoformat(when).timestamp() if when else seen.appeared
        samples |= {("good_night_age_seconds",): max(now - since, 0), ("unreadable",): 0}
        if (limit := self._ages.get(name, self._max_age)) is not None:
            samples["max_age_seconds",] = limit
        samples |= {("last_outcome", state): state == tally.state for state in _STATES}
        return samples | (seen.standing or {}) | (seen.live or {})


def _standing(line: Line) -> Samples:
    """What changes only with the registry, or with a run's end."""
    if not (registry := line.find_registry()):
        return {}
    view = view_line(line, registry)
    return {
        ("stalled",): view.stalled,
        ("rejections_in_a_row",): view.rejections_in_a_row,
        ("champion",): view.champion,
        ("generation",): registry.latest,
        **{("alarm", each.kind): 1 for each in view.alarms if each.kind not in ALARM_KINDS},
    }


def _live(line: Line) -> Samples:
    watched = read_watch(line)
    running = any(lease.is_alive() for lease in open_runs(line).values())
    alarms: Samples = {("alarm", each.kind): 1 for each in watched.alarms} if watched else {}
    return alarms | {("running",): running}
