"""The train step's side of training on many hosts. It holds no accelerator and imports no JAX."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sparring.learner.hosts.heartbeat import beating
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

    Raises `SparringError` with the workers' own cause, or `TerminatedError` after SIGTERM.
    """
    with _sigterm() as stop, beating(line, generation, run_id, 300):
        run_processes(command, recipe.train.hosts, stop)


@contextmanager
def _sigterm() -> Iterator[threading.Event]:
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    before = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)
