"""One step under an orchestrator: what `sparring step` and Kubeflow's components run."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sparring.backends.workflow import NOT_RETRIED, RESULT, RETRIED
from sparring.errors import InputError, SparringError
from sparring.loop import parameters
from sparring.loop.processes import StepProcesses
from sparring.loop.run import Run, on_cluster, require_run_id
from sparring.loop.step import Task
from sparring.loop.supervisor import StepError, Supervisor, line_of, supervising
from sparring.reporting import events

if TYPE_CHECKING:
    from sparring.backends.witness import Witness
    from sparring.loop.stages.report import Finished

T = TypeVar("T")

_TERMINATION_MESSAGE = Path("/dev/termination-log")
_PID_FILE = Path("/tmp/sparring-step.pid")
"""The preStop hook of k8s/ signals this process, and holds the pod until the file is gone."""
_KILLED = f"{RETRIED}its container was killed."
"""The termination message until there is another, so that the step is retried even then."""
_TABLE = ("generation", "episodes", "replay_size", "losses", "scores", "seconds", "promoted")


def ingest(packed: str, store: str, seed: int, overrides: str, run_id: str) -> Run:
    from sparring.loop.stages.report import finish_earlier_runs

    with _supervised() as supervisor:
        task = _task("ingest", packed, store, seed, overrides, run_id)
        # Again, so that bad overrides fail this step, and that is recorded.
        supervisor.check(task, lambda: parameters.unpack(packed, seed, overrides))
        known = _ask(task, lambda witness: witness.earlier_runs()) or {}
        supervisor.check(
            task, lambda: finish_earlier_runs(line_of(task), task.recipe, run_id, known)
        )
        supervisor.run([task])
        return Run.load(store, run_id)


def work(stage: str, store: str, run_id: str, offset: int, shard: int | None = None) -> Run:
    """A step of a generation."""
    from sparring.loop.stages.report import reported

    with _supervised() as supervisor:
        run = Run.load(store, run_id)
        task = Task(stage, store, run_id, run.recipe, offset, shard)
        supervisor.run([task])
        last = (stage, offset) == ("promote", run.recipe.generations - 1)
        if last and run_id in reported(run.line):
            # The run was retried by hand, and Argo does not run an exit handler twice.
            _report(supervisor, Task("report", store, run_id, run.recipe))
        return run


def watch(packed: str, store: str, seed: int, overrides: str, run_id: str) -> None:
    _tell_kubernetes(_TERMINATION_MESSAGE, _KILLED)
    _ask(_task("watch", packed, store, seed, overrides, run_id), lambda witness: witness.watch())


def report(packed: str, store: str, seed: int, overrides: str, run_id: str) -> "Finished":
    with _supervised() as supervisor:
        return _report(supervisor, _task("report", packed, store, seed, overrides, run_id))


def _report(supervisor: Supervisor, task: Task) -> "Finished":
    from sparring.loop.stages.report import finish, own_rows

    line, workflow = line_of(task), _ask(task, lambda witness: witness.own())
    seen = workflow.testimony() if workflow else None
    finished = supervisor.run_here(task, lambda: finish(line, task.recipe, task.run_id, seen))
    news = finished.news
    print(f"The run has {news['state']}. {news.get('cause', '')}".strip(), flush=True)
    events.emit("report", location=news.get("report"))
    rows = [
        row.model_dump(include={*_TABLE, "state", "reason"}) for row in own_rows(line, task.run_id)
    ]
    print(RESULT + json.dumps(news | {"rows": rows}), flush=True)
    return finished


def _task(stage: str, packed: str, store: str, seed: int, overrides: str, run_id: str) -> Task:
    require_run_id(run_id)
    try:
        recipe = parameters.unpack(packed, seed, overrides)
    except InputError:
        # The first step fails for this reason, and that failure belongs to a line too.
        recipe = parameters.compiled_recipe(packed)
    return Task(stage, store, run_id, recipe)


def _ask(task: Task, question: Callable[["Witness"], T]) -> T | None:
    if not on_cluster():
        return None
    from sparring.backends.witness import Witness
    from sparring.kube import KubernetesError

    try:
        return question(Witness(task))
    except KubernetesError as error:
        events.warn(
            f"{error} So a pod that cannot start or dies in silence may go unexplained. Apply "
            "this release's overlay from k8s/."
        )
        return None


@contextmanager
def _supervised() -> Iterator[Supervisor]:
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        events_file = Path(os.environ.get(events.VARIABLE) or Path(scratch, "events.jsonl"))
        try:
            with supervising(StepProcesses(events_file), _Log()) as supervisor:
                _tell_kubernetes(_PID_FILE, str(os.getpid()))
                _tell_kubernetes(_TERMINATION_MESSAGE, _KILLED)
                yield supervisor
                _tell_kubernetes(_TERMINATION_MESSAGE, "")
        except SparringError as error:
            final = error.final if isinstance(error, StepError) else isinstance(error, InputError)
            cause = error.cause if isinstance(error, StepError) else str(error)
            _tell_kubernetes(
                _TERMINATION_MESSAGE, (NOT_RETRIED if final else RETRIED) + cause[:999]
            )
            raise
        finally:
            if on_cluster():
                _PID_FILE.unlink(missing_ok=True)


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
            print(text, flush=True)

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
            case "warning":
                return f"warning: {event['message']}"
            case "begun":
                data = "{episodes:,} records, {skipped:,} skipped".format(**event["data"])
                return f"The run starts at generation {event['first']}. Data: {data}."
            case "verdict":
                scores = "".join(f"; {name} {value:.4g}" for name, value in event["scores"].items())
                return f"verdict: {event['verdict']['reason']}{scores}"
            case "row":
                row = event["row"]
                state = "champion" if row["promoted"] else row.get("state", "rejected")
                verb = "has" if state == "passed" else "is"
                return f"Generation {row['generation']} {verb} {state}: {row['reason']}"
        return None
