"""What steps tell the terminal of a local run: JSON Lines, appended to `$SPARRING_EVENTS`.

On a cluster nobody reads such a file, and progress goes to the step's log instead.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

VARIABLE = "SPARRING_EVENTS"


def emit(event: str, **fields: Any) -> None:
    if path := os.environ.get(VARIABLE):
        # One short append is one write, so steps that run side by side do not mix their lines.
        with Path(path).open("ab", buffering=0) as file:
            file.write(json.dumps({"event": event, **fields}).encode() + b"\n")


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)
    emit("warning", message=message)


def progress(step: str, generation: int | None = None) -> Callable[[int, int], None]:
    """A function of (done, total) that may be called as often as is convenient."""
    watched = VARIABLE in os.environ
    last = -math.inf

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last < (0.2 if watched else 30) and done < total:
            return
        last = time.monotonic()
        if watched:
            emit("progress", step=step, generation=generation, done=done, total=total)
        else:
            print(f"{step}: {done} of {total}", file=sys.stderr, flush=True)

    return report
