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
from sparring.loop.graph import packed_offsets, shards_of
from sparring.loop.run import Run, on_cluster, require_run_id
from sparring.loop.step import Task
from sparring.reporting import events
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


def ingest(packed: str, store: str, seed: int, overrides: str, run_id: str) -> Run:
    from sparring.loop.stages.report import finish_earlier_runs

    task = _task("ingest", packed, store, seed, overrides, run_id)
    with _supervised(task) as supervisor:
        # Again, so that bad overrides fail this step, and that is recorded.
        supervisor.check(task, lambda: parameters.unpack(packed, seed, overrides))
        known = _ask(task, lambda witness: witness.earlier_runs()) or {}
        supervisor.check(task, lambda: finish_earlier_runs(task.line, task.recipe, run_id, known))
        supervisor.run([task])
        return Run.load(store, run_id)


def work(stage: str, store: str, run_id: str, offset: int, shard: int | None = None) -> Run:
    """A step of a generation, or a packed step."""
    from sparring.loop.stages.report import reported

    with _explained():
        run = Run.load(store, run_id)
    task = Task(stage, store, run_id, run.recipe, offset, shard)
    with _supervised(task) as supervisor:
        steps = [[task]]
        if stage == "trials":
            from sparring.loop.trials import train_round

            train_round(supervisor, task, shards_of(run.recipe, stage))
            return run
        if stage == "generations":
            # A retry repeats the last finished generation, whose stages find their work done.
            done = run.line.registry().latest - run.first - offset
            steps = task.unpacked(max(min(done, len(packed_offsets(run.recipe, offset)) - 1), 0))
        for tasks in steps:
            supervisor.run(tasks)
        ends = ("promote", run.recipe.generations - 1), ("select", run.recipe.rounds - 1)
        last = (tasks[0].stage, tasks[0].offset) in ends
        if last and run_id in reported(run.line):
            # The run was retried by hand, and Argo does not run an exit handler twice.
            _report(supervisor, Task("report", store, run_id, run.recipe))
        return run


def watch(packed: str, store: str, seed: int, overrides: str, run_id: str) -> None:
    _tell_kubernetes(_TERMINATION_MESSAGE, _KILLED)
    _ask(_task("watch", packed, store, seed, overrides, run_id), lambda witness: witness.watch())


def report(packed: str, store: str, seed: int, overrides: str, run_id: str) -> "Finished":
    task = _task("report", packed, store, seed, overrides, run_id)
    with _supervised(task) as supervisor:
        return _report(supervisor, task)


def _report(supervisor: Supervisor, task: Task) -> "Finished":
    from sparring.loop.stages.report import finish, own_rows

    line, workflow = task.line, _ask(task, lambda witness: witness.own())
    seen = workflow.testimony() if workflow else None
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
    accelerator = on_cluster() and task.recipe.cluster.placement(task.stage).accelerator
    hosts = task.recipe.train.hosts if task.stage == "train" else 1
    began = time.time() - time.process_time()  # It has done nothing but import.
    clock = Clock(
        task.line, task.run_id, _Log(), began, accelerator.count * hosts if accelerator else 0
    )
    with (
        _explained(task.stage in ("generations", "trials")),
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
    if not most or task.stage in ("promote", "report") or "JAX_COMPILATION_CACHE_DIR" in os.environ:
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
        if text := self._describe(event):
            print(harmless(text), flush=True)

    def _describe(self, event: events.Event) -> str | None:
        match event["event"]:
            case "start":
                number = event["generation"]
                return f"{event['step']}{'' if number is None else f' of generation {number}'}"
            case "progress":
                due = time.monotonic() - self._last > events.LOG_EVERY_SECONDS
                if due or event["done"] == event["total"]:
                    self._last = time.monotonic()
                    return events.progress_line(event)
            case "note":
                return str(event["message"])
            case "warning":
                return f"warning: {event['message']}"
            case "inferred":
                return events.inferred_line(event)
            case "begun":
                data = "{episodes:,} records, {skipped:,} skipped".format(**event["data"])
                return f"The run starts at generation {event['first']}. Data: {data}."
            case "verdict":
                scores = "".join(f"; {name} {value:.4g}" for name, value in event["scores"].items())
                return f"verdict: {event['verdict']['reason']}{scores}"
            case "trial":
                from sparring.reporting.sweeps import trial_news

                return trial_news(event)
            case "row":
                row = event["row"]
                state = "champion" if row["promoted"] else row["state"]
                verb = "has" if state == "passed" else "is"
                return f"Generation {row['generation']} {verb} {state}: {row['reason']}"
        return None
