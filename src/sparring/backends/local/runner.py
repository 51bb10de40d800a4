"""Running the DAG on this machine, and following what its steps say."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from sparring.backends.limits import require_within_limits
from sparring.errors import InputError, SparringError, TerminatedError
from sparring.loop.stages.ingest import preflight
from sparring.loop.supervision import LIFELINE
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.signals import handling_stop_signals
from sparring.store.line import Line
from sparring.store.store import Store, choose_store
from sparring.tools.status import line_status
from sparring.user_cache import cache_folder, compilation_cache

Event = dict[str, Any]
Listener = Callable[[Event], None]

_LOGS_KEPT = 50


@dataclass
class LocalRun:
    log: Path
    run_id: str | None = None
    report: str | None = None
    failures: list[Event] = field(default_factory=list)
    running: dict[str, Event] = field(default_factory=dict)

    def note(self, event: Event) -> None:
        match event["event"]:
            case "start":
                self.running[event["step"]] = event
            case "end":
                del self.running[event["step"]]
            case "failure":
                self.failures.append(event)
            case "begun":
                self.run_id = event["run_id"]
            case "report":
                self.report = event["location"]


def run_recipe(
    recipe: Recipe, store_uri: str | None, listen: Listener | None = None
) -> dict[str, Any]:
    """Compiles and runs the recipe, and returns its line's status. Raises a failed step's cause."""
    store = Store.open(choose_store(store_uri, recipe.store))
    require_within_limits(recipe, local=True)
    preflight(recipe, store)
    folder = _new_folder(recipe.name)
    (folder / "recipe.json").write_text(json.dumps(recipe.to_json()), encoding="utf-8")
    # Not as a parameter: kfp.local rewrites any that contains `python3`.
    run = _run(folder, {}, {"SPARRING_STORE": store.uri}, listen)
    return line_status(Line(store, recipe.name)) | {"run_id": run.run_id, "report": run.report}


def execute(package: Path, parameters: dict[str, Any], listen: Listener | None = None) -> LocalRun:
    """Runs a compiled pipeline."""
    folder = _new_folder(package.stem)
    shutil.copyfile(package, folder / "pipeline.yaml")
    return _run(folder, parameters, {}, listen)


def _new_folder(name: str) -> Path:
    runs = cache_folder("runs")
    a_week_ago = time.time() - 7 * 24 * 3600
    for old in sorted(runs.iterdir())[:-_LOGS_KEPT]:
        if old.name < time.strftime("%Y%m%d", time.localtime(a_week_ago)):
            shutil.rmtree(old, ignore_errors=True)  # Another run may be removing it too.
    return Path(tempfile.mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-", dir=runs))


def _run(
    folder: Path, parameters: dict[str, Any], extra: dict[str, str], listen: Listener | None
) -> LocalRun:
    (folder / "parameters.json").write_text(json.dumps(parameters), encoding="utf-8")
    (folder / "events.jsonl").touch()
    run = LocalRun(folder / "steps.log")
    environment = compilation_cache() | dict(os.environ) | extra
    environment |= {
        events.VARIABLE: str(folder / "events.jsonl"),
        LIFELINE: str(folder / "lifeline"),
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONSAFEPATH": "1",  # The user's folder may hold a `random.py`.
    }
    command = [sys.executable, "-m", "sparring.backends.local.executor", str(folder)]
    with (
        run.log.open("wb") as log,
        (folder / "events.jsonl").open("rb") as stream,
        _lifeline(folder / "lifeline") as stopped,
    ):
        executor = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
        for event in _follow(stream, executor):
            run.note(event)
            if listen:
                listen(event)
    if executor.returncode or run.failures:
        raise _explain(run, stopped.is_set())
    return run


@contextmanager
def _lifeline(path: Path) -> Iterator[threading.Event]:
    """Holds the lock that the steps watch. SIGTERM and Ctrl-C release it, so that they stop."""
    stopped = threading.Event()
    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)

        def stop(number: int, frame: object) -> None:
            if stopped.is_set() and number == signal.SIGINT:
                raise KeyboardInterrupt
            stopped.set()
            fcntl.flock(file, fcntl.LOCK_UN)

        with handling_stop_signals(stop):
            yield stopped


def _follow(stream: IO[bytes], executor: "subprocess.Popen[bytes]") -> Iterator[Event]:
    partial = b""
    while True:
        ended = executor.poll() is not None
        *lines, partial = (partial + stream.read()).split(b"\n")
        yield from map(json.loads, lines)
        if ended:
            return
        time.sleep(0.05)


def _explain(run: LocalRun, stopped: bool) -> SparringError:
    log = f"\nThe steps' log: {run.log}"
    if stopped:
        return TerminatedError(f"The run was stopped. Run it again to go on from there.{log}")
    if run.failures:
        failure = run.failures[0]
        kind = InputError if failure["code"] == InputError.exit_code else SparringError
        if failure["generation"] is not None:
            log += "\nAn unfinished generation keeps its recipe; `sparring abandon` gives it up."
        return kind(f"{_name(failure)} failed: {failure['cause']}{log}")
    if run.running:
        step = _name(next(iter(run.running.values())))
        return SparringError(f"{step} was killed, perhaps for lack of memory. Run it again.{log}")
    last_line = run.log.read_text(errors="replace").strip().rpartition("\n")[2]
    return SparringError(f"The pipeline failed: {last_line}{log}")


def _name(event: Event) -> str:
    generation = "" if event["generation"] is None else f" of generation {event['generation']}"
    return f"The step '{event['step']}'{generation}"
