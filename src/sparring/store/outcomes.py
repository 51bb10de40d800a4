"""How each run of a line ended, and why its steps failed."""

import uuid
from typing import Any

from sparring.common.redaction import redact
from sparring.store.leases import renew
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest, Provenance

REPORT_BLOB = "report.html"
STACK_BLOB = "stack.txt"

_LONGEST_CAUSE = 2000


class Failure(Document):
    step: str
    """Its title, such as `train 1 of 3`."""
    cause: str

    def __str__(self) -> str:
        return f"{self.step}: {self.cause}"


def outcome_ids(line: Line) -> list[str]:
    """Oldest first."""
    return line.store.ids_under(f"{line.name}/outcomes/")


def outcome_id(line: Line, run_id: str) -> str:
    """The id of a new outcome. A run that is retried keeps its id, and has one for each try."""
    # Counted, so that no clock decides the order. The n sorts after the dates of older ids.
    return _following(line, "".join(outcome_ids(line)[-1:])) + run_id


def has_outcome_after(line: Line, outcome: str) -> bool:
    """Lists no more for an old line than for a new one. An empty id stands before the first."""
    return bool(line.store.ids_under(_following(line, outcome)))


def _following(line: Line, outcome: str) -> str:
    last = outcome.rpartition("/")[2].partition("-")[0]
    return f"{line.name}/outcomes/n{int(last[1:]) + 1 if last.startswith('n') else 1:09d}-"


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
    renew(line, provenance.run_id, step, failed=True)


def failures(line: Line, run_id: str) -> list[Failure]:
    """Each step's last, oldest first."""
    stored = line.store.sound(line.store.ids_under(_failures(line, run_id)))
    return list({each.summary["step"]: Failure(**each.summary) for each in stored}.values())


def hangs(line: Line, run_id: str) -> list[Failure]:
    stored = line.store.sound(line.store.ids_under(_failures(line, run_id)))
    return [Failure(**each.summary) for each in stored if STACK_BLOB in each.blobs]


def _failures(line: Line, run_id: str) -> str:
    return f"{line.name}/failures/{run_id}/"
