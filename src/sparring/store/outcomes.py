"""How each run of a line ended, and what is known of runs that have not been reported on yet."""

import os
import socket
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sparring.common.redaction import redact
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.records.manifests import Manifest, Provenance, timestamp
from sparring.store.store import LINES

REPORT_BLOB = "report.html"
STACK_BLOB = "stack.txt"
HEARTBEAT_SECONDS = 30

_MISSED_HEARTBEATS = 4
_LONGEST_CAUSE = 2000


class Failure(Document):
    step: str
    """Its title, such as `train 1 of 3`."""
    cause: str

    def __str__(self) -> str:
        return f"{self.step}: {self.cause}"


class Activity(Document):
    """A run's heartbeat, from the start of any of its steps until it is reported on."""

    run_id: str
    step: str
    when: str
    host: str
    pid: int
    progress: tuple[int, int] | None = None
    failed: bool = False
    explained: bool = False
    """Set by `submit --wait`, which knows why a run that it had to terminate has failed."""

    @classmethod
    def now(cls, run_id: str, step: str, **more: Any) -> "Activity":
        where = {"host": socket.gethostname(), "pid": os.getpid()}
        return cls(run_id=run_id, step=step, when=timestamp(), **where, **more)

    def is_alive(self) -> bool:
        if self.host == socket.gethostname():
            try:
                with suppress(PermissionError):  # It exists, and is another user's.
                    os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
        age = datetime.now(UTC) - datetime.fromisoformat(self.when)
        return abs(age.total_seconds()) < _MISSED_HEARTBEATS * HEARTBEAT_SECONDS


def write_activity(line: Line, activity: Activity) -> None:
    line.store.objects.put(_activities(line) + activity.run_id, seal(activity))


def clear_activity(line: Line, run_id: str) -> None:
    line.store.objects.delete(_activities(line) + run_id)


def open_runs(line: Line) -> dict[str, Activity]:
    """By run id, the longest silent first."""
    store, found = line.store, []
    for info in store.objects.list(_activities(line)):
        if activity := store.load_sound(info.key, Activity):
            found.append(activity)
        elif info.key in store.passed_over:  # Else it has just been reported on.
            when = datetime.fromtimestamp(info.modified, UTC).isoformat(timespec="seconds")
            run_id = info.key.removeprefix(_activities(line))
            found.append(Activity(run_id=run_id, step="a step", when=when, host="", pid=0))
    return {each.run_id: each for each in sorted(found, key=lambda each: each.when)}


def outcome_ids(line: Line) -> list[str]:
    """Oldest first."""
    return line.store.ids_under(f"{line.name}/outcomes/")


def outcome_id(line: Line, run_id: str) -> str:
    """The id of a new outcome. A run that is retried keeps its id, and has one for each try."""
    # Counted, so that no clock decides the order. The n sorts after the dates of older ids.
    last = "".join(outcome_ids(line)[-1:]).rpartition("/")[2].partition("-")[0]
    number = int(last[1:]) + 1 if last.startswith("n") else 1
    return f"{line.name}/outcomes/n{number:09d}-{run_id}"


def run_id_of(outcome: str) -> str:
    return outcome.rpartition("/")[2].partition("-")[2]


def last_outcome(line: Line) -> Manifest | None:
    ids = outcome_ids(line)
    return line.store.find_undamaged(ids[-1]) if ids else None


def outcome_summary(outcome: Manifest) -> dict[str, Any]:
    """Sparring 0.1.0 stored Kubeflow's own words, which called a good run a failure."""
    summary = outcome.summary | {"ended": outcome.created}
    if summary["state"] not in ("complete", "running"):
        return summary
    finished = len(summary.get("generations", ())) == outcome.recipe["generations"]
    if summary["state"] == "complete" or finished:
        return {key: value for key, value in summary.items() if key != "cause"} | {
            "state": "succeeded"
        }
    cause = summary["cause"].removeprefix("running") or "a step was stopped or killed"
    return summary | {"state": "failed", "cause": cause}


def record_failure(
    line: Line, provenance: Provenance, step: str, cause: str, stack: str | None = None
) -> None:
    """Leaves a step's cause for the report, since an orchestrator passes on little but "failed".

    A step that hung has a `stack`.
    """
    prefix = _failures(line, provenance.run_id)
    name = f"n{len(line.store.ids_under(prefix)):04d}-{uuid.uuid4().hex[:8]}"
    summary = {"step": step, "cause": redact(cause)[:_LONGEST_CAUSE]}
    out = line.store.attempt(prefix + name)
    if stack is not None:
        out.write(STACK_BLOB, redact(stack).encode())
    out.commit(provenance, "failure", None, [], summary)
    write_activity(line, Activity.now(provenance.run_id, step, failed=True))


def failures(line: Line, run_id: str) -> list[Failure]:
    """Each step's last, oldest first."""
    stored = line.store.sound(line.store.ids_under(_failures(line, run_id)))
    return list({each.summary["step"]: Failure(**each.summary) for each in stored}.values())


def hangs(line: Line, run_id: str) -> list[Failure]:
    stored = line.store.sound(line.store.ids_under(_failures(line, run_id)))
    return [Failure(**each.summary) for each in stored if STACK_BLOB in each.blobs]


def _activities(line: Line) -> str:
    return f"{LINES}{line.name}/running/"


def _failures(line: Line, run_id: str) -> str:
    return f"{line.name}/failures/{run_id}/"
