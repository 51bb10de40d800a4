"""One step under an orchestrator: what `sparring step` and Kubeflow's components run."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sparring.backends.workflow import NOT_RETRIED, PID_FILE, RESULT, RETRIED
from sparring.common.errors import InputError, SparringError
from sparring.common.redaction import redact
from sparring.common.user_cache import compilation_cache
from sparring.loop import parameters
from sparring.loop.executor import execute, in_waves
from sparring.loop.graph import Graph, Step
from sparring.loop.run import Run, RunRecord, on_cluster, require_run_id
from sparring.loop.task import Task
from sparring.reporting import events
from sparring.reporting.narration import narrate
from sparring.reporting.units import harmless
from sparring.runtime import compiled_programs
from sparring.runtime.processes import StepProcesses
from sparring.runtime.supervisor import Chain, StepError, Supervisor, supervising
from sparring.runtime.timing import Clock
from sparring.store.code_imports import stored_recipe

if TYPE_CHECKING:
    from sparring.backends.witness import WorkflowWatcher
    from sparring.loop.stages.report import Finished

T = TypeVar("T")

FIRST_RETRY_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 60
"""A step that shares its pod may hold an accelerator while it waits for its retry."""
_TERMINATION_MESSAGE = Path("/dev/termination-log")
_PID_FILE = Path(PID_FILE)
_KILLED = f"{RETRIED}its container was killed."
"""The termination message until there is another."""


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
    task = _task("ingest", recipe, store, seed, overrides, run_id)
    with _supervised(task) as supervisor:
        _prepare(supervisor, task, recipe, seed, overrides)
        execute(supervisor, [[[task]]])
        return task.load_run()


def work(
    stage: str, store: str, run_id: str, offset: int | None = None, shard: int | None = None
) -> Run:
    """Any step that comes after ingest and before the report."""
    with _explained():
        run = Run.load(store, run_id)
    task = Task(stage, store, run_id, run.recipe, offset, shard)
    with _supervised(task) as supervisor:
        execute(supervisor, [[[task]]])
        _report_if_retried(supervisor, task)
        return run


def packed(
    stage: str,
    store: str,
    run_id: str,
    offset: int,
    recipe: str | None = None,
    seed: int = 0,
    overrides: str = "",
) -> tuple[Run, Step]:
    """All the steps of the pod that is named after this one. With ingest, it needs the recipe."""
    with _explained():
        if recipe:
            task = replace(_task(stage, recipe, store, seed, overrides, run_id), offset=offset)
        else:
            task = Task(stage, store, run_id, Run.load(store, run_id).recipe, offset)
        if not (step := Graph.of(task.recipe).step(stage, offset)) or not step.parts:
            raise InputError(f"{task.title} leads no pod of several steps. Leave out --packed.")
    parts = step.parts
    with _supervised(task) as supervisor:
        # A second ingest would start the run's generations anew, from the last finished one.
        if recipe and not RunRecord.find(task.line.store, run_id):
            first = replace(task, stage=parts[0].stage, offset=None)
            with _naming(first):
                _prepare(supervisor, first, recipe, seed, overrides)
            execute(supervisor, [[[first]]], _attempts)
        run = task.load_run()
        task = replace(task, recipe=run.recipe)
        # A retry starts at the last finished generation, whose stages find their work done.
        finished = min(run.line.registry().latest - run.first, parts[-1].offset or 0)
        left = [part for part in parts if part.offset is not None and part.offset >= finished]
        execute(supervisor, in_waves(task, left), _attempts)
        _report_if_retried(
            supervisor, replace(task, stage=parts[-1].stage, offset=parts[-1].offset)
        )
        return run, step


def _prepare(supervisor: Supervisor, task: Task, recipe: str, seed: int, overrides: str) -> None:
    """What comes before ingest, and fails as ingest."""
    from sparring.loop.stages.report import finish_earlier_runs

    # Again, so that bad overrides fail this step, and that is recorded.
    supervisor.check(task, lambda: parameters.unpack(recipe, seed, overrides))
    known = _ask(task, lambda witness: witness.earlier_runs()) or {}
    supervisor.check(task, lambda: finish_earlier_runs(task.line, task.recipe, task.run_id, known))


def _report_if_retried(supervisor: Supervisor, done: Task) -> None:
    """Argo does not run an exit handler again when a run is retried by hand."""
    from sparring.loop.stages.report import reported

    last = Graph.of(done.recipe, packed=False).steps[-1]
    is_last = (done.stage, done.offset) == (last.stage, last.offset)
    if is_last and done.run_id in reported(done.line):
        _report(supervisor, Task("report", done.store, done.run_id, done.recipe))


def _attempts(supervisor: Supervisor, task: Task) -> Chain:
    """Gives a step that shares its pod the time-out and the retries of a pod of its own."""
    if not on_cluster():
        yield task
        return
    pod = task.entry.pod(task.recipe)
    with _naming(task):
        for retried in count():
            killed = f"{RETRIED}{task.title}: its container was killed."
            _tell_kubernetes(_TERMINATION_MESSAGE, killed)
            try:
                yield replace(task, timeout_seconds=pod.timeout_seconds)
                return
            except StepError as error:
                error.final |= retried == pod.retries and not supervisor.stopping
                if error.final or supervisor.stopping:
                    raise
                pause = min(FIRST_RETRY_SECONDS * 2**retried, _LONGEST_PAUSE_SECONDS)
                events.warn(f"{error} Trying again in {pause} s.")
            until = time.monotonic() + pause
            while time.monotonic() < until and not supervisor.stopping:
                time.sleep(0.1)


@contextmanager
def _naming(task: Task) -> Iterator[None]:
    """Says which of a pod's steps has failed."""
    try:
        yield
    except StepError as error:
        error.cause = f"{task.title}: {error.cause}"
        raise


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
            f"{error} So a pod that dies in silence may go unexplained. Give the steps' "
            "account the rights that docs/cluster-setup.md lists."
        )
        return None


@contextmanager
def _supervised(task: Task) -> Iterator[Supervisor]:
    accelerator = on_cluster() and task.entry.pod(task.recipe).accelerator
    began = time.time() - time.process_time()  # It has done nothing but import.
    clock = Clock(task.line, task.run_id, _Log(), began, accelerator.count if accelerator else 0)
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
    key = compiled_programs.key_of(task.recipe.name, task.stage)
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
