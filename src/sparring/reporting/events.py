"""What steps tell their supervisor: JSON Lines, appended to `$SPARRING_EVENTS`.

Where nobody reads such a file, as in a JobSet's workers, warnings and progress go to the log.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from sparring.common import pulse
from sparring.common.redaction import redact, redact_all

VARIABLE = "SPARRING_EVENTS"
LOG_EVERY_SECONDS = 30

Event = dict[str, Any]
Listener = Callable[[Event], None]

_file: ContextVar[Path | None] = ContextVar("events", default=None)


@contextmanager
def sent_to(path: Path) -> Iterator[None]:
    """For a step that runs in the supervisor's own process, which may be a user's program."""
    token = _file.set(path)
    try:
        yield
    finally:
        _file.reset(token)


class Tail:
    """Reads a file of events while they are being appended."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._partial = stream, b""

    def read(self) -> list[Event]:
        *lines, self._partial = (self._partial + self._stream.read()).split(b"\n")
        return [json.loads(line) for line in lines]


def emit(event: str, **fields: Any) -> bool:
    """Passes an event on, without secrets. Returns whether anybody listens."""
    if path := _file.get() or os.environ.get(VARIABLE):
        # One short append is one write, so steps that run side by side do not mix their lines.
        with Path(path).open("ab", buffering=0) as file:
            file.write(json.dumps({"event": event, **redact_all(fields)}).encode() + b"\n")
    return bool(path)


def warn(message: str) -> None:
    if not emit("warning", message=message):
        print(f"warning: {redact(message)}", file=sys.stderr, flush=True)


def progress(step: str, generation: int | None = None) -> Callable[..., None]:
    """A function of (done, total, losses=) that may be called as often as is convenient."""
    pause, last = 0.2 if VARIABLE in os.environ else LOG_EVERY_SECONDS, -math.inf

    def report(done: int, total: int, losses: dict[str, float] | None = None) -> None:
        nonlocal last
        pulse.beat()
        if time.monotonic() - last < pause and done < total:
            return
        last = time.monotonic()
        fields = {"step": step, "done": done, "total": total, "losses": losses or {}}
        if not emit("progress", generation=generation, **fields):
            print(progress_line(fields), file=sys.stderr, flush=True)

    return report


def progress_line(event: Event) -> str:
    losses = "".join(f", {name} {value:.4g}" for name, value in event["losses"].items())
    return f"{event['step']}: {event['done']:,} of {event['total']:,}{losses}"
