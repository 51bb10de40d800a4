"""Doing one step. Run as a module, this is the process that does steps for a supervisor."""

import faulthandler
import os
import queue
import signal
import sys
import threading
import time
import traceback
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sparring.common import pulse
from sparring.common.errors import AbandonedError, SparringError
from sparring.common.gc_tuning import collect_less_often
from sparring.common.redaction import redact
from sparring.loop.allowance import metered
from sparring.loop.generation import open_ahead, open_generation
from sparring.loop.run import on_cluster
from sparring.loop.task import Task
from sparring.reporting import events
from sparring.runtime.supervisor import GRACE_SECONDS, failure_fields
from sparring.runtime.watchdog import STACK_SIGNAL
from sparring.store.store import LINES, DamagedError


def perform(task: Task) -> Any:
    """Does a stage's work in this process."""
    events.emit("ready", pid=os.getpid())
    stage = task.entry
    counting = metered(task.store, task.run_id, task.recipe, task.stage, task.offset or 0)
    if stage.per != "generation":
        with counting:
            return stage.function(task)
    assert task.offset is not None
    run = task.load_run()
    if run.idle:
        return None
    store = run.line.store
    try:
        work = (open_ahead if stage.ahead(run.recipe) else open_generation)(run, task.offset)
        if stage.pod(run.recipe, work.recipe.train.hosts).accelerator:
            from sparring.methods.socket import open_method

            open_method(work.recipe, store).require_accelerator(stage.placed_as(run.recipe))
        with counting:
            return stage.function(work, run, *([task.shard or 0] if stage.shards else []))
    except DamagedError as error:
        if not error.key.startswith(f"{LINES}{run.line.name}/datasets/"):
            raise
        store.set_aside(error.key)
        raise AbandonedError(
            f"{store.objects.location(error.key)} is damaged or missing. Run again: the next run "
            "reads its sources anew."
        ) from error
    finally:
        for problem in store.passed_over.values():
            events.warn(f"Passed over: {problem}")


def _read_tasks(tasks: "queue.Queue[str]", source: int) -> None:
    """The pipe closes when the supervisor dies, and then this process must not live on."""
    with os.fdopen(source) as lines:
        for line in lines:
            tasks.put(line.strip())
            if not line.strip():
                return
    os.killpg(0, signal.SIGTERM)
    tasks.put("")
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def main() -> int:
    """Performs a task for each line of input, up to an empty line or the first failure."""
    collect_less_often()
    faulthandler.enable()
    os.environ[pulse.VARIABLE] = str(own := pulse.file_of(os.environ[events.VARIABLE], os.getpid()))
    faulthandler.register(STACK_SIGNAL, os.open(own, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    tasks: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_read_tasks, args=(tasks, os.dup(0)), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while text := tasks.get():
        if text.isidentifier():  # A hint at what the first task will import.
            if find_spec(text):
                import_module(text)
            continue
        try:
            perform(Task.loads(text))
        except BaseException as error:  # noqa: BLE001 (it is passed on, as an event)
            if not (isinstance(error, SparringError) and on_cluster()):
                print(redact(traceback.format_exc()), end="", file=sys.stderr)
            events.emit("answer", pid=os.getpid(), failure=failure_fields(error))
            return 1
        events.emit("answer", pid=os.getpid())
    return 0


if __name__ == "__main__":
    sys.exit(main())
