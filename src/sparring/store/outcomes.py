"""How each run of a line ended."""

import uuid
from datetime import UTC, datetime

from sparring.store.line import Line
from sparring.store.records.manifests import Manifest, Provenance

REPORT_BLOB = "report.html"
_LONGEST_CAUSE = 2000


def outcome_id(line: Line, run_id: str) -> str:
    # Kubeflow keeps a run's id when it is retried, and each try has an outcome.
    return f"{line.name}/outcomes/{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{run_id}"


def last_outcome(line: Line) -> Manifest | None:
    ids = line.store.ids_under(f"{line.name}/outcomes/")
    return line.store.manifest(ids[-1]) if ids else None


def record_failure(line: Line, provenance: Provenance, step: str, cause: str) -> None:
    """Leaves a step's cause for the exit handler, since KFP passes on little but "failed"."""
    attempt = line.store.attempt(f"{_failures(line, provenance.run_id)}{uuid.uuid4().hex[:8]}")
    attempt.commit(provenance, "failure", None, [], {"step": step, "cause": cause[:_LONGEST_CAUSE]})


def failure_causes(line: Line, run_id: str) -> list[str]:
    """The newest few, each once."""
    failures = line.store.manifests(line.store.ids_under(_failures(line, run_id)))
    failures.sort(key=lambda failure: failure.created, reverse=True)
    causes = (f"{failure.summary['step']}: {failure.summary['cause']}" for failure in failures)
    return list(dict.fromkeys(causes))[:3]


def _failures(line: Line, run_id: str) -> str:
    return f"{line.name}/failures/{run_id}/"
