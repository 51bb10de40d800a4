"""Running a recipe's graph on this machine."""

import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from sparring.backends.local.workspace import Workspace, workspace
from sparring.common.errors import InputError, SparringError, StoreError, TerminatedError
from sparring.loop.datasets import settled
from sparring.loop.executor import again_if_hung, execute, in_waves
from sparring.loop.graph import Graph
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.stages.ingest import preflight
from sparring.loop.table import stage_named
from sparring.loop.task import Task
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.reporting.narration import narrate
from sparring.reporting.units import harmless
from sparring.runtime.supervisor import StepError, Supervisor, supervising
from sparring.runtime.timing import Clock
from sparring.store.leases import open_runs
from sparring.store.line import Line
from sparring.store.store import Store, choose_store
from sparring.tools.status import line_status, sweep_status


def run_recipe(
    recipe: Recipe,
    store_uri: str | None,
    listen: events.Listener | None = None,
    backend: str = "local",
    space: Workspace | None = None,
    offered: str | None = None,
) -> dict[str, Any]:
    """Runs the recipe, and returns its line's status. Raises a failed step's cause.

    `offered` is the path of a checkpoint that takes the place of training.
    """
    listen = listen or _print_warnings
    with nullcontext(space) if space else workspace() as space:
        store = Store.open(choose_store(store_uri, recipe.store))
        preflight(settled(recipe, store), store)
        try:
            if backend == "kfp-local":
                from sparring.backends.kubeflow.local import run_pipeline

                space.processes.close()
                news = run_pipeline(recipe, store.uri, space.folder, space.environment, listen)
            else:
                report = Task("report", store.uri, str(uuid.uuid4()), recipe, offered=offered)
                clock = Clock(report.line, report.run_id, listen, time.time())
                waves = in_waves(report, Graph.of(recipe, packed=False).steps)
                with (
                    supervising(space.processes, clock) as supervisor,
                    _reported(supervisor, report) as news,
                ):
                    execute(supervisor, waves, again_if_hung)
        except (StepError, TerminatedError) as error:
            raise _explain(error, Line(store, recipe.name), space.folder / "steps.log") from error
    found = (
        sweep_status(store, recipe.name) if recipe.sweep else line_status(Line(store, recipe.name))
    )
    return found | {key: news[key] for key in ("run_id", "report")}


def _print_warnings(event: events.Event) -> None:
    if event["event"] == "warning":
        print(harmless(narrate(event) or ""), file=sys.stderr)


@contextmanager
def _reported(supervisor: Supervisor, report: Task) -> Iterator[dict[str, Any]]:
    """Reports on the run however the block ends. After a success, the dictionary has the news."""
    line, run_id, recipe = report.line, report.run_id, report.recipe
    if open_runs(line):
        from sparring.loop.stages.report import finish_earlier_runs

        finish_earlier_runs(line, recipe, run_id, {})
    # The report's libraries are imported while the steps work.
    stage = ThreadPoolExecutor(1).submit(import_module, "sparring.loop.stages.report")

    def finish(seen: OrchestratorReport | None = None) -> dict[str, Any]:
        return dict(stage.result().finish(line, recipe, run_id, seen).news)

    news: dict[str, Any] = {}
    try:
        yield news
    except SparringError as error:
        stopped = OrchestratorReport(cancelled=supervisor.stopping)
        try:
            supervisor.run_here(report, lambda: finish(stopped))
        except StepError as second:
            events.warn(f"The run's end could not be recorded: {second.cause}")
        raise TerminatedError(str(error)) if supervisor.stopping else error from None
    supervisor.release()
    news |= supervisor.run_here(report, finish)


def _explain(error: StepError | TerminatedError, line: Line, log_file: Path) -> SparringError:
    log = f"\nThe steps' log: {log_file}"
    if isinstance(error, TerminatedError):
        return TerminatedError(f"The run was stopped. Run it again to go on from there.{log}")
    kind = InputError if error.exit_code == InputError.exit_code else SparringError
    if error.generation is None or stage_named(error.step.split()[0]).per != "generation":
        return kind(f"The step '{error.step}' failed: {error.cause}{log}")
    if _is_unfinished(line, error.generation):
        log += (
            f"\nGeneration {error.generation} is unfinished, and keeps its recipe. To give it up: "
            f"sparring abandon {line.name}"
        )
    return kind(
        f"The step '{error.step}' of generation {error.generation} failed: {error.cause}{log}"
    )


def _is_unfinished(line: Line, generation: int) -> bool:
    """A step may close its generation before it fails, as when training diverges."""
    try:
        registry = line.find_registry()
        return registry is not None and line.unfinished(registry) == generation
    except StoreError:  # The step's own cause is the one to show, and `abandon` would fail too.
        return False
