"""One step under an orchestrator: what `sparring step` and Kubeflow's components run."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sparring.backends import compiled_programs
from sparring.backends.workflow import NOT_RETRIED, RESULT, RETRIED
from sparring.common.errors import InputError, SparringError
from sparring.common.redaction import redact
from sparring.common.user_cache import compilation_cache
from sparring.loop import parameters
from sparring.loop.executor import execute
from sparring.loop.graph import Graph
from sparring.loop.run import Run, on_cluster, require_run_id
from sparring.loop.task import Task
from sparring.reporting import events
from sparring.reporting.narration import narrate
from sparring.reporting.units import harmless
from sparring.runtime.processes import StepProcesses
from sparring.runtime.supervisor import StepError, Supervisor, supervising
from sparring.runtime.timing import Clock
from sparring.store.code_imports import stored_recipe

if TYPE_CHECKING:
    from sparring.backends.witness import WorkflowWatcher
    from sparring.loop.stages.report import Finished

T = TypeVar("T")

_TERMINATION_MESSAGE = Path("/dev/termination-log")
_PID_FILE = Path("/tmp/sparring-step.pid")
"""The preStop hook of k8s/ signals this process, and holds the pod until the file is gone."""
_KILLED = f"{RETRIED}its container was killed."
"""The termination message until there is another, so that the step is retried even then."""


@contextmanager
def _explained(packed: bool = False) -> Iterator[None]:
    """Leaves a failure's cause in the pod's status, and whether another try could help."""
    try:
        yield
    except SparringError as error:
        final = error.final if isinstance(error, StepError) else isinstance(error, InputError)
        cause = redact(error.cause if isinstance(error, StepError) and not packed else str(error))
        _tell_kubernetes(_TERMINATION_MESSAGE, (NOT_RETRIED if final else RETRIED) + cause[:999])
        raise


def ingest(recipe: str, store: str, seed: int, overrides: str, run_id: str) -> Run:
    from sparring.loop.stages.report import finish_earlier_runs

    task = _task("ingest", recipe, store, seed, overrides, run_id)
    with _supervised(task) as supervisor:
        # Again, so that bad overrides fail this step, and that is recorded.
        supervisor.check(task, lambda: parameters.unpack(recipe, seed, overrides))
        known = _ask(task, lambda witness: witness.earlier_runs()) or {}
        supervisor.check(task, lambda: finish_earlier_runs(task.line, task.recipe, run_id, known))
        execute(supervisor, [[task]])
        return task.load_run()


def work(
    stage: str, store: str, run_id: str, offset: int | None = None, shard: int | None = None
) -> Run:
    """Any step that comes after ingest and before the report."""
    from sparring.loop.stages.report import reported

    with _explained():
        run = Run.load(store, run_id)
    task = Task(stage, store, run_id, run.recipe, offset, shard)
    with _supervised(task) as supervisor:
        execute(supervisor, [[task]])
        last = Graph.of(run.recipe, packed=task.entry.per != "generation").steps[-1]
        if (stage, offset) == (last.stage, last.offset) and run_id in reported(run.line):
            # The run was retried by hand, and Argo does not run an exit handler twice.
            _report(supervisor, Task("report", store, run_id, run.recipe))
        return run


def report(recipe: str, store: str, seed: int, overrides: str, run_id: str) -> "Finished":
    task = _task("report", recipe, store, seed, overrides, run_id)
    with _supervised(task) as supervisor:
        return _report(supervisor, task)


def _report(supervisor: Supervisor, task: Task) -> "Finished":
    from sparring.loop.stages.report import finish, own_rows

    line, workflow = task.line, _ask(task, lambda witness: witness.own())
    seen = workflow.report() if workflow else None
    finished = supervisor.run_here(task, lambda: finish(line, task.recipe, task.run_id, seen))
    news = finished.news
    print(f"The run has {news['state']}. {news.get('cause', '')}".strip(), flush=True)
    events.emit("report", location=news.get("report"))
    rows = [row.model_dump() for row in own_rows(line, task.run_id)]
    print(RESULT + json.dumps(news | {"rows": rows}), flush=True)
    return finished


@_explained()
def _task(stage: str, packed: str, store: str, seed: int, overrides: str, run_id: str) -> Task:
    require_run_id(run_id)
    try:
        # The method may be a class in the stored code, which this fetches.
        stored_recipe(store, json.loads(packed)["recipe"])
        recipe = parameters.unpack(packed, seed, overrides)
    except InputError:
        # The first step fails for this reason, and that failure belongs to a line too.
        recipe = parameters.compiled_recipe(packed)
    return Task(stage, store, run_id, recipe)


def _ask(task: Task, question: Callable[["WorkflowWatcher"], T]) -> T | None:
    if not on_cluster():
        return None
    from sparring.backends.witness import WorkflowWatcher
    from sparring.common.kube import KubernetesError

    try:
        return question(WorkflowWatcher(task))
    except KubernetesError as error:
        events.warn(
            f"{error} So a pod that cannot start or dies in silence may go unexplained. Apply "
            "this release's overlay from k8s/."
        )
        return None


@contextmanager
def _supervised(task: Task) -> Iterator[Supervisor]:
    accelerator = on_cluster() and task.entry.pod(task.recipe, hosts=1).accelerator
    hosts = task.recipe.train.hosts if task.stage == "train" else 1
    began = time.time() - time.process_time()  # It has done nothing but import.
    clock = Clock(
        task.line, task.run_id, _Log(), began, accelerator.count * hosts if accelerator else 0
    )
    with (
        _explained(task.entry.supervises),
        tempfile.TemporaryDirectory(prefix="sparring-") as scratch,
    ):
        events_file = Path(os.environ.get(events.VARIABLE) or Path(scratch, "events.jsonl"))
        processes = StepProcesses(
            "sparring.loop.step",
            events_file,
            None,
            compilation_cache(Path(scratch)) | dict(os.environ),
        )
        try:
            with _compiled_before(task, Path(scratch)), supervising(processes, clock) as supervisor:
                _tell_kubernetes(_PID_FILE, str(os.getpid()))
                _tell_kubernetes(_TERMINATION_MESSAGE, _KILLED)
                yield supervisor
            _tell_kubernetes(_TERMINATION_MESSAGE, "")
        finally:
            if on_cluster():
                _PID_FILE.unlink(missing_ok=True)


def _compiled_before(task: Task, folder: Path) -> AbstractContextManager[None]:
    most = task.recipe.cluster.compilation_cache_mb * 10**6
    if not most or not task.entry.compiles or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return nullcontext()
    key = f"cache/{task.recipe.name}/{task.stage}.zip"
    return compiled_programs.shared(task.line.store.objects, key, folder, most)


def _tell_kubernetes(path: Path, text: str) -> None:
    if on_cluster():
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            events.warn(f"{path} cannot be written: {error.strerror}.")


class _Log:
    """A step's log: its progress, losses and verdict."""

    def __init__(self) -> None:
        self._last = -float(events.LOG_EVERY_SECONDS)

    def __call__(self, event: events.Event) -> None:
        if event["event"] == "progress":
            due = time.monotonic() - self._last > events.LOG_EVERY_SECONDS
            if not due and event["done"] != event["total"]:
                return
            self._last = time.monotonic()
        if text := narrate(event):
            print(harmless(text), flush=True)
