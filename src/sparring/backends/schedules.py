"""How a schedule is doing: its images, its line's last run, and the runs that hold it up."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from sparring.backends.base import Backend, Schedule
from sparring.backends.findings import Finding
from sparring.backends.outline import ClusterRun
from sparring.common.errors import InputError, SparringError

State = Literal["running", "stuck", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class RunState:
    run_id: str
    state: State
    """A run is stuck if a pod has outwaited its start time-out, and nothing has ended the run."""
    started: str | None = None
    detail: str = ""
    """The cause of a failure, or what a run under way is doing."""
    store: str | None = None
    """None while Kubeflow has had no word of the run's Workflow."""

    @property
    def ended(self) -> bool:
        return self.state not in ("running", "stuck")

    def __str__(self) -> str:
        since = f" (started {self.started})" if self.started else ""
        return f"{self.run_id}{since}: {self.state}{self.detail and f', {self.detail}'}"


@dataclass(frozen=True)
class Health:
    images: list[str]
    last_run: RunState | None
    """The newest that has ended, of those that the orchestrator still has."""
    blocking: list[RunState]


def runs_of(backend: Backend, line: str, store: str | None) -> list[RunState]:
    """Those under way, and the newest that has ended."""
    states = list[RunState]()
    for run_id, ended, workflow in backend.runs(line):
        if ended and any(each.ended for each in states):
            continue
        if run := ClusterRun.of(workflow()):
            states += [_state(run)] if run.trains(line, store) else []
        elif not ended:  # Kubeflow has not had word of its Workflow yet.
            states.append(RunState(run_id, "running", detail="starting"))
    return states


def runs_to_cancel(backend: Backend, line: str, store: str | None) -> list[RunState]:
    """Lines of one name in two stores are two lines, and the user means only one of them."""
    going = [each for each in runs_of(backend, line, store) if not each.ended]
    stores = sorted({each.store for each in going if each.store})
    meant = (store or os.environ.get("SPARRING_STORE", "")).rstrip("/")
    if meant not in stores and len(stores) > (0 if meant else 1):
        unlike = f", but none in $SPARRING_STORE, {meant}" if meant else ""
        raise InputError(
            f"A run of {line} is under way in {' and in '.join(stores)}{unlike}. Nothing was "
            "cancelled. Give --store for the one that you mean."
        )
    return [each for each in going if not meant or each.store in (meant, None)]


def health(backend: Backend, schedule: Schedule) -> Health:
    runs = runs_of(backend, schedule.line, schedule.store)
    last = next((each for each in runs if each.ended), None)
    return Health(backend.recipe_of(schedule).images, last, [e for e in runs if not e.ended])


def examine_schedules(backend: Backend) -> Iterator[Finding]:
    for schedule in backend.schedules():
        try:
            yield _finding(schedule.line, health(backend, schedule))
        except SparringError as error:
            detail = f"{schedule.line} was not checked. {error}"
            yield Finding("schedule", "warning", detail, "Mend that, or create the schedule again.")


def _finding(line: str, found: Health) -> Finding:
    text = f"{line} runs {', '.join(found.images)}. Last run: {found.last_run or 'none is known'}"
    text = text.rstrip(".") + "."
    text += "".join(f" It waits for {str(each).rstrip('.')}." for each in found.blocking)
    cancel = f"Mend the cause. `sparring cancel {line}` ends the run."
    if any(each.state == "stuck" for each in found.blocking):
        return Finding("schedule", "failed", text, cancel)
    if any("waiting: " in each.detail for each in found.blocking):
        return Finding("schedule", "warning", text, cancel)
    if found.last_run and found.last_run.state == "failed":
        return Finding("schedule", "warning", text, "Mend the cause before the next firing.")
    return Finding("schedule", "ok", text)


def _state(run: ClusterRun) -> RunState:
    workflow, started = run.workflow(), run.resource["metadata"].get("creationTimestamp")
    state: State
    if not workflow.ended:
        state = "stuck" if workflow.reasons_to_stop(datetime.now(UTC)) else "running"
        return RunState(run.id, state, started, workflow.doing(), run.store)
    seen = workflow.report()
    # Kubeflow calls a run whose report has failed a success.
    if workflow.phase == "Succeeded" and all(each.step != "report" for each in seen.failures):
        return RunState(run.id, "succeeded", started, store=run.store)
    state = "cancelled" if seen.cancelled else "failed"
    return RunState(run.id, state, started, "; ".join(map(str, seen.failures)), run.store)
