"""A run's lease: the one stored sign that its steps are alive, and of how long they took.

All of a run's steps write the same record, from the first step's start until the run's report.
"""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sparring.common.errors import CorruptError
from sparring.common.retry import retrying
from sparring.store.line import Line
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.records.checksummed_json import Document, seal, unseal
from sparring.store.records.manifests import timestamp
from sparring.store.store import LINES

RENEWAL_SECONDS = 30

_MISSED_RENEWALS = 4

Span = tuple[float, float]
"""From and to, in seconds since the epoch."""


class Timesheet(Document):
    """What one supervisor has spent its time on."""

    alive: Span
    busy: list[Span]
    """From when a step's libraries were loaded to its end."""
    compiling: list[Span]
    accelerators: int
    """Those of its own pod."""
    of_workers: float = 0
    """The seconds of all the accelerators that its workers on other hosts have held."""


class Beat(Document):
    """The sign of life that a train step gives its workers on other hosts."""

    token: str
    """Workers look only for a change, so that no two clocks have to agree."""
    grace_seconds: float
    """The train step's setting, which may be newer than the one in the generation's plan."""


class Lease(Document):
    run_id: str
    step: str
    when: str
    host: str
    pid: int
    progress: tuple[int, int] | None = None
    failed: bool = False
    explained: bool = False
    """Set by `submit --wait`, which knows why a run that it had to terminate has failed."""
    times: dict[str, Timesheet] = {}
    """One for each supervisor that has worked on the run."""
    beat: Beat | None = None

    def is_alive(self) -> bool:
        if self.host == socket.gethostname():
            try:
                with suppress(PermissionError):  # The process exists, and is another user's.
                    os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
        age = datetime.now(UTC) - datetime.fromisoformat(self.when)
        return abs(age.total_seconds()) < _MISSED_RENEWALS * RENEWAL_SECONDS


def lease_key(line: Line, run_id: str = "") -> str:
    return f"{LINES}{line.name}/running/{run_id}"


def renew(line: Line, run_id: str, step: str, **fields: Any) -> None:
    """Says that this process is at `step` now. The run's times and its workers' beat stay."""
    here = {"when": timestamp(), "host": socket.gethostname(), "pid": os.getpid()}
    new = Lease(run_id=run_id, step=step, **here | fields)
    _change(
        line,
        run_id,
        lambda old: new.model_copy(update={"times": old.times, "beat": old.beat}) if old else new,
    )


def amend(line: Line, run_id: str, fields: Callable[[Lease], dict[str, Any]]) -> None:
    """Sets some fields of a lease. A run that has been reported on is not opened again."""
    _change(line, run_id, lambda old: old and old.model_copy(update=fields(old)))


def find_lease(line: Line, run_id: str) -> Lease | None:
    return _read(line, run_id)[0]


def release(line: Line, run_id: str) -> None:
    line.store.objects.delete(lease_key(line, run_id))


def open_runs(line: Line) -> dict[str, Lease]:
    """The runs that have not been reported on, by their ids, the longest silent first."""
    store, found = line.store, []
    for info in store.objects.list(lease_key(line)):
        if lease := store.load_sound(info.key, Lease):
            found.append(lease)
        elif info.key in store.passed_over:  # Else the run has just been reported on.
            when = datetime.fromtimestamp(info.modified, UTC).isoformat(timespec="seconds")
            run_id = info.key.removeprefix(lease_key(line))
            found.append(Lease(run_id=run_id, step="a step", when=when, host="", pid=0))
    return {each.run_id: each for each in sorted(found, key=lambda each: each.when)}


def _read(line: Line, run_id: str) -> tuple[Lease | None, str | None]:
    """The lease and its version in the store. A damaged lease counts as none."""
    objects, key = line.store.objects, lease_key(line, run_id)
    lease = version = None
    with suppress(MissingError, CorruptError):
        data, version = objects.read(key)
        lease = unseal(data, Lease, objects.location(key))
    return lease, version


def _change(line: Line, run_id: str, change: Callable[[Lease | None], Lease | None]) -> None:
    """The shards of a step write side by side, so a write that was overtaken is made again."""
    objects, key = line.store.objects, lease_key(line, run_id)

    def attempt() -> None:
        old, version = _read(line, run_id)
        if new := change(old):
            if version is None:
                objects.create(key, seal(new))
            else:
                objects.replace(key, seal(new), version)

    again = retrying(
        lambda error: isinstance(error, PreconditionError),
        seconds=RENEWAL_SECONDS,
        first_pause=0.1,
        longest_pause=1,
    )
    again(attempt)
