"""Running a recipe's graph on this machine."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from sparring.backends.local.workspace import Workspace, workspace
from sparring.common.errors import InputError, SparringError, TerminatedError
from sparring.common.retry import retrying
from sparring.loop.datasets import settled
from sparring.loop.graph import Graph
from sparring.loop.outcome import OrchestratorReport
from sparring.loop.stages.ingest import preflight
from sparring.loop.step import Task
from sparring.recipe.schema import Recipe
from sparring.reporting import events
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
    if space is None:
        with workspace() as space:
            return run_recipe(recipe, store_uri, listen, backend, space, offered)
    store = Store.open(choose_store(store_uri, recipe.store))
    preflight(settled(recipe, store), store)
    listen = listen or (lambda event: None)
    try:
        if backend == "kfp-local":
            from sparring.backends.kubeflow.local import run_pipeline

            space.processes.close()
            news = run_pipeline(recipe, store.uri, space.folder, space.environment, listen)
        else:
            report = Task("report", store.uri, str(uuid.uuid4()), recipe, offered=offered)
            clock = Clock(report.line, report.run_id, listen, time.time())
            with supervising(space.processes, clock) as supervisor:
                news = _run(supervisor, report)
    except (StepError, TerminatedError) as error:
        raise _explain(error, space.folder / "steps.log") from error
    found = (
        sweep_status(store, recipe.name) if recipe.sweep else line_status(Line(store, recipe.name))
    )
    return found | {key: news[key] for key in ("run_id", "report")}


def _run(supervisor: Supervisor, report: Task) -> dict[str, Any]:
    line, run_id, recipe = report.line, report.run_id, report.recipe
    if open_runs(line):
        from sparring.loop.stages.report import finish_earlier_runs

        finish_earlier_runs(line, recipe, run_id, {})
    # The report's libraries are imported while the steps work.
    stage = ThreadPoolExecutor(1).submit(import_module, "sparring.loop.stages.report")

    def finish(seen: OrchestratorReport | None = None) -> dict[str, Any]:
        return dict(stage.result().finish(line, recipe, run_id, seen).news)

    after_hangs = retrying(
        lambda error: isinstance(error, StepError) and error.hung and not supervisor.stopping,
        attempts=recipe.watchdog.retries + 1,
        on_retry=lambda error: events.warn(f"{error} Trying again."),
    )
    try:
        for step in Graph.of(recipe, local=True).steps:
            task = replace(report, stage=step.stage, offset=step.offset)
            if step.stage == "trials":
                from sparring.loop.trials import train_round

                train_round(supervisor, task)
                continue
            shards = range(step.shards) if step.stage == "collect" else [None]
            own = [[replace(task, shard=shard) for shard in shards]]
            for tasks in task.unpacked() if step.stage == "generations" else own:
                after_hangs(supervisor.run, tasks)
    except SparringError as error:
        stopped = OrchestratorReport(cancelled=supervisor.stopping)
        try:
            supervisor.run_here(report, lambda: finish(stopped))
        except StepError as second:
            events.warn(f"The run's end could not be recorded: {second.cause}")
        raise TerminatedError(str(error)) if supervisor.stopping else error from None
    supervisor.release()
    return supervisor.run_here(report, finish)


def _explain(error: StepError | TerminatedError, log_file: Path) -> SparringError:
    log = f"\nThe steps' log: {log_file}"
    if isinstance(error, TerminatedError):
        return TerminatedError(f"The run was stopped. Run it again to go on from there.{log}")
    kind = InputError if error.exit_code == InputError.exit_code else SparringError
    if error.generation is None or error.step == "select":
        return kind(f"The step '{error.step}' failed: {error.cause}{log}")
    log += "\nAn unfinished generation keeps its recipe; `sparring abandon` gives it up."
    return kind(
        f"The step '{error.step}' of generation {error.generation} failed: {error.cause}{log}"
    )
