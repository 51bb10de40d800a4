"""The train step's side of training on many hosts. It holds no accelerator and imports no JAX."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparring.learner.hosts.heartbeat import beating
from sparring.learner.hosts.jobset import build_jobset
from sparring.learner.hosts.processes import run_processes
from sparring.recipe.schema import Recipe
from sparring.store.line import Line


def run_workers(
    recipe: Recipe,
    line: Line,
    generation: int,
    run_id: str,
    command: list[str],
    *,
    on_cluster: bool,
) -> None:
    """Runs `command` on `train.hosts` hosts, and returns when it has succeeded on all.

    Raises `SparringError` with the workers' own cause, or `TerminatedError` if told to stop.
    """
    grace = recipe.cluster.workers.grace_seconds
    with _stop_signals() as stop, beating(line, generation, run_id, grace):
        if not on_cluster:
            run_processes(command, recipe.train.hosts, stop)
            return
        # The Kubernetes client is slow to import, and a local run has no use for it.
        from sparring.learner.hosts.follow import run_jobset

        manifest = build_jobset(recipe, line, generation, run_id, command)
        run_jobset(manifest, grace, stop)


@contextmanager
def _stop_signals() -> Iterator[Callable[[], bool]]:
    received: list[int] = []  # Not an Event, whose lock the interrupted thread might hold.
    if threading.current_thread() is not threading.main_thread():
        yield lambda: bool(received)
        return
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
