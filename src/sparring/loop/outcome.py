"""How a run went, judged from the store. An orchestrator may add causes, but never the verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparring.common.redaction import redact
from sparring.loop.run import RunRecord
from sparring.store.leases import Lease, open_runs
from sparring.store.line import Line
from sparring.store.outcomes import Failure, failures, last_outcome, outcome_summary
from sparring.store.records.results import Trained
from sparring.store.sweeps import SweepRecords

_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class OrchestratorReport:
    """What an orchestrator saw of a run, such as a pod that died without a word."""

    failures: Sequence[Failure] = ()
    cancelled: bool = False
    submitted: float | None = None
    """In seconds since the epoch."""
    waited_until: float | None = None
    """When a run that could not go on was stopped."""


def has_succeeded(line: Line, run_id: str) -> bool:
    record = line.store.load_sound(key := RunRecord.key(run_id), RunRecord)
    if record and record.idle:
        return True
    if record and record.recipe.get("sweep"):
        newest = SweepRecords(line.store, line.name).newest()
        return bool(newest and newest.is_finished and newest.number > record.first)
    damaged = key in line.store.passed_over
    last = record.last if record else _last_decided(line, run_id) if damaged else None
    if last is None:
        return False
    decided, trained = (line.store.find_undamaged(line.id(last, s)) for s in ("promote", "train"))
    abandoned = trained and trained.result(Trained).abandoned
    return bool(decided and decided.run_id == run_id and not abandoned)


def _last_decided(line: Line, run_id: str) -> int | None:
    """The last generation of a run whose record is damaged, if its decisions tell."""
    with line.store.skip_damaged():
        latest = registry.latest if (registry := line.find_registry()) else 0
        first = latest + 1 - line.manifest(latest, "plan").recipe["generations"]
        if first > 0 and line.manifest(first, "promote").run_id == run_id:
            return latest
    return None


def judge(line: Line, run_id: str, lease: Lease | None, seen: OrchestratorReport) -> dict[str, Any]:
    """The `state` of a run that is over and, unless it succeeded, `cause` and `failed_steps`."""
    news: dict[str, Any] = {"line": line.name, "run_id": run_id}
    if has_succeeded(line, run_id):
        return news | {"state": "succeeded"}
    if lease and lease.explained and seen.cancelled:
        seen = OrchestratorReport()
    failed = list(seen.failures) or _stored_failures(line, run_id, lease)
    return news | {
        "state": "cancelled" if seen.cancelled else "failed",
        "cause": redact("; ".join(map(str, failed[:_CAUSES_SHOWN]))),
        "failed_steps": [failure.step for failure in failed],
    }


def last_run(line: Line) -> dict[str, Any] | None:
    """The newest run, also if it has had no report: it may be under way, terminated or retried."""
    outcome = last_outcome(line)
    older = outcome.summary.get("open_runs", {}) if outcome else {}
    newer = [a for a in open_runs(line).values() if older.get(a.run_id) != a.when or a.is_alive()]
    if not (lease := max(reversed(newer), key=Lease.is_alive, default=None)):
        return outcome_summary(outcome) if outcome else None
    news = judge(line, lease.run_id, lease, OrchestratorReport()) | {"ended": lease.when}
    if news["state"] == "succeeded" or lease.failed:
        return news
    if not lease.is_alive():
        return news | {"state": "stopped"}
    running = {"state": "running", "step": lease.step, "progress": lease.progress}
    return {"line": line.name, "run_id": lease.run_id, "ended": None} | running


def _stored_failures(line: Line, run_id: str, lease: Lease | None) -> list[Failure]:
    """Those of the step that the run ended in. Earlier ones were overcome by a retry."""
    if lease is None:
        return [Failure(step="ingest", cause="it never started.")]
    step = lease.step.partition(",")[0]
    own = [each for each in failures(line, run_id) if each.step.partition(",")[0] == step]
    if own and (lease.failed or step != lease.step):
        return own
    if beside := _failed_beside(line, run_id):
        return beside
    cause = f"no sign of life since {lease.when}: the run was stopped or killed in or after it."
    return [Failure(step=lease.step, cause=cause)]


def _failed_beside(line: Line, run_id: str) -> list[Failure]:
    """With `collect.lag`, a step may work on, and renew the lease, after another has failed."""
    record = line.store.load_sound(RunRecord.key(run_id), RunRecord)
    if not (record and record.recipe.get("collect", {}).get("lag")):
        return []

    def is_undone(failure: Failure) -> bool:
        if not (found := re.fullmatch(r"(\w+) (\d+) of \d+(?:, shard (\d+))?", failure.step)):
            return False
        stage, number = found[1], record.first + int(found[2]) - 1
        shard = line.shard_id(number, int(found[3] or 0))
        return not line.store.has(shard if stage == "collect" else line.id(number, stage))

    return list(filter(is_undone, failures(line, run_id)))
