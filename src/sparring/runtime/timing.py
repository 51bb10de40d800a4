"""Where a run's time went. Supervisors keep timesheets in the lease, and the report sums them."""

import time
import uuid
from collections.abc import Iterable
from typing import Any

from sparring.common.errors import SparringError
from sparring.reporting import events
from sparring.store.leases import Lease, Span, Timesheet, amend
from sparring.store.line import Line
from sparring.store.records.checksummed_json import unseal
from sparring.store.store import Store


class Clock:
    """Passes events on to `listen`, and keeps the timesheet of the supervisor that sends them."""

    def __init__(
        self, line: Line, run_id: str, listen: events.Listener, began: float, accelerators: int = 0
    ) -> None:
        self._line, self._run_id, self._name = line, run_id, uuid.uuid4().hex
        self._listen, self._began, self._accelerators = listen, began, accelerators
        self._processes: dict[str, int] = {}
        self._ready: dict[int, float] = {}
        self._busy: list[Span] = []
        self._compiling: list[Span] = []
        self._of_workers = 0.0

    def __call__(self, event: events.Event) -> None:
        now, kind, reporting = time.time(), event["event"], event.get("step") == "report"
        if kind == "alive":  # A step may work for hours without a word, and then lose its node.
            self._write(now)
            return
        if kind == "workers":
            self._of_workers += event["accelerator_seconds"]
        elif kind == "ready":
            self._ready[event["pid"]] = now
        elif kind == "compiled":
            self._compiling.append((event["start"], event["end"]))
        elif reporting:
            if kind == "start":  # Nothing later, since the report releases the lease.
                self._write(now)
        elif kind == "start":
            self._processes[event["step"]] = event["pid"]
        elif kind in ("end", "failure"):
            if since := self._ready.pop(self._processes.get(event["step"], 0), None):
                self._busy.append((since, now))
            self._write(now)
        self._listen(event)

    def _write(self, now: float) -> None:
        self._compiling = merged(self._compiling)
        sheet = Timesheet(
            alive=(self._began, now),
            busy=[*self._busy, *((since, now) for since in self._ready.values())],
            compiling=self._compiling,
            accelerators=self._accelerators,
            of_workers=self._of_workers,
        )
        try:
            amend(self._line, self._run_id, lambda old: {"times": old.times | {self._name: sheet}})
        except SparringError as error:
            events.warn(f"This step's times will be missing from the report: {error}")


def split(
    store: Store,
    run_id: str,
    lease: Lease | None,
    submitted: float | None,
    until: float | None = None,
) -> dict[str, Any]:
    """`seconds`, which add up to the run's length, and `accelerator_hours`. Empty if unknown."""
    objects, sheets = store.objects, list(lease.times.values()) if lease else []
    for info in objects.list(_separate_sheets(run_id)):
        try:
            sheets.append(unseal(objects.read(info.key)[0], Timesheet, objects.location(info.key)))
        except SparringError as error:
            events.warn(f"A step's times are missing from the report: {error}")
    if not sheets:
        return {}
    alive = merged(sheet.alive for sheet in sheets)
    compiling = [span for sheet in sheets for span in sheet.compiling]
    busy = _length([*compiling, *(span for sheet in sheets for span in sheet.busy)])
    first, last = min(alive[0][0], submitted or alive[0][0]), max(alive[-1][1], until or 0)
    seconds = {
        "waiting": last - first - _length(alive),
        "starting": _length(alive) - busy,
        "compiling": _length(compiling),
        "working": busy - _length(compiling),
    }
    held = sum(sheet.accelerators * _length([sheet.alive]) + sheet.of_workers for sheet in sheets)
    return {
        "seconds": {name: round(max(value, 0.0), 1) for name, value in seconds.items()},
        "accelerator_hours": round(held / 3600, 4),
    }


def remove_separate_sheets(store: Store, run_id: str) -> None:
    for info in list(store.objects.list(_separate_sheets(run_id))):
        store.objects.delete(info.key)


def merged(spans: Iterable[Span]) -> list[Span]:
    """Steps that run side by side count once."""
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = (union[-1][0], max(end, union[-1][1]))
        else:
            union.append((start, end))
    return union


def _length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in merged(spans))


def _separate_sheets(run_id: str) -> str:
    """A run of Sparring 0.1 kept its timesheets here, and may still await its report."""
    return f"runs/{run_id}.times/"
