"""Following a cluster's run to its end, through restarts of the server or of a port-forward."""

import json
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from sparring.backends.base import Backend
from sparring.backends.findings import private_endpoint
from sparring.backends.workflow import RESULT, Attempt, Workflow
from sparring.common.errors import ServerError, SparringError
from sparring.common.retry import retrying
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.run import provenance
from sparring.recipe.schema import Recipe
from sparring.reporting.units import duration
from sparring.store.leases import renew
from sparring.store.line import Line
from sparring.store.outcomes import record_failure
from sparring.store.store import Store

POLL_SECONDS = 5.0
_LONGEST_OUTAGE_SECONDS = 600
_CONTROLLERS_SECONDS = 120


def follow(
    backend: Backend, recipe: Recipe, store: str, run_id: str, say: Callable[[str], None]
) -> dict[str, Any]:
    """The run's outcome, with the `rows` of its generations if it had a report."""
    said: set[object] = set()

    def say_once(key: object, text: str) -> None:
        if key not in said:
            said.add(key)
            say(text)

    patiently = retrying(
        lambda error: isinstance(error, ServerError) and error.transient,
        seconds=_LONGEST_OUTAGE_SECONDS,
        first_pause=POLL_SECONDS,
        on_retry=lambda error: say_once(str(error), f"{error} Still trying."),
    )
    seen = None
    while True:
        try:
            workflow = Workflow(patiently(backend.workflow, run_id), recipe)
        except ServerError as error:
            advice = f"The run {run_id} was not stopped: do not submit it again."
            raise ServerError(str(error), advice, error.status) from error
        for attempt in workflow.attempts:
            if news := _news(workflow, attempt):
                state = (attempt.pod, attempt.phase, workflow.cause(attempt)[:40])
                say_once(state, f"{workflow.title(attempt)}: {news}")
        if note := workflow.held_up():
            say_once(note, f"waiting: {note}")
        if workflow.ended:
            break
        # Where the controller is absent or late, this command does its work for the one run.
        now = datetime.now(UTC) - timedelta(seconds=_CONTROLLERS_SECONDS * workflow.watched)
        if not seen and (late := workflow.reasons_to_stop(now)):
            seen = OrchestratorReport(late)
            patiently(backend.terminate, run_id)
        time.sleep(POLL_SECONDS)

    # Kubeflow calls a run whose exit handler has failed a success.
    report = next((each for each in workflow.attempts if each.stage == "report"), None)
    reported = report and report.phase == "Succeeded"
    if report and reported:
        try:
            _, found, result = backend.log(run_id, report.pod).rpartition(f"\n{RESULT}")
            if found:
                return dict(json.loads(result.partition("\n")[0]))
        except ServerError as error:
            say(f"The report's log could not be read. {error}")
    if workflow.phase == "Succeeded" and (reported or not workflow.attempts):
        return {"state": "succeeded"}
    left_to_controller = workflow.watched and not seen
    seen = seen or workflow.report()
    # A report that failed has told the webhook so, and would fail here too.
    tried = reported or (report and not report.driver and workflow.phase == "Succeeded")
    if not (tried or left_to_controller) and (
        problem := _report_from_here(store, recipe, run_id, seen)
    ):
        say(f"The next run will record and announce this one's end: {problem}")
    return {
        "state": "cancelled" if seen.cancelled else "failed",
        "cause": "; ".join(map(str, seen.failures)),
        "failed_steps": [each.step for each in seen.failures],
    }


def _news(workflow: Workflow, attempt: Attempt) -> str | None:
    if attempt.phase in ("Failed", "Error"):
        return f"failed: {workflow.cause(attempt)}"
    if attempt.phase == "Pending":
        return (cause := workflow.cause(attempt)) and f"waiting: {cause}"
    if attempt.driver:
        return None
    if attempt.phase == "Succeeded":
        return f"done in {duration((attempt.finished - attempt.started).total_seconds())}"
    return "started"


def _report_from_here(
    store: str, recipe: Recipe, run_id: str, seen: OrchestratorReport
) -> str | None:
    """Returns what kept it from that."""
    from sparring.loop.stages.report import finish

    if private_endpoint(store, recipe.cluster):
        return "only the pods reach the store."
    try:
        line = Line(Store.open(store), recipe.name)
        for failure in seen.failures:
            record_failure(line, provenance(recipe, run_id), failure.step, failure.cause)
        if seen.failures and not seen.cancelled:
            renew(line, run_id, seen.failures[0].step, failed=True, explained=True)
        if (name := recipe.notify.url_env) and name not in os.environ:
            return f"${name} is not set here."
        finish(line, recipe, run_id, seen)
    except SparringError as error:
        return str(error)
    return None
