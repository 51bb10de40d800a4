"""What surrounds each step's work: saying that it runs, why it failed, and when to give up."""

import fcntl
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.errors import SparringError
from sparring.reporting import events

LIFELINE = "SPARRING_LIFELINE"
"""A file that a local run keeps locked. The lock goes with the process, however that ends."""


@contextmanager
def supervised(
    step: str, generation: int | None = None, record: Callable[[str, str], None] | None = None
) -> Iterator[None]:
    """`record(step, cause)` keeps a failure for the exit handler."""
    events.emit("start", step=step, generation=generation, pid=os.getpid())
    try:
        yield
    except Exception as error:
        explained = isinstance(error, SparringError)
        cause = str(error) if explained else f"{type(error).__name__}: {error}"
        code = error.exit_code if isinstance(error, SparringError) else 1
        events.emit("failure", step=step, generation=generation, cause=cause, code=code)
        try:
            if record:
                record(step, cause)
        except SparringError as second:
            events.warn(f"The failure could not be recorded in the store: {second}")
        raise
    events.emit("end", step=step, generation=generation)


def end_with_the_run() -> None:
    """Sends this process SIGTERM when the local run that started it is gone or is stopping."""
    if not (path := os.environ.get(LIFELINE)):
        return

    def watch() -> None:
        with Path(path).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
