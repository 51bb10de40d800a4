"""How a step shows its supervisor that it is getting on: it touches a file."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

VARIABLE = "SPARRING_PULSE"

_PAUSE_SECONDS = 0.2
_last = -math.inf


def beat() -> None:
    """Says that a piece of work is done. It is cheap."""
    global _last
    if time.monotonic() - _last > _PAUSE_SECONDS:
        _last = time.monotonic()
        if path := os.environ.get(VARIABLE):
            with suppress(FileNotFoundError):  # The supervisor has gone.
                os.utime(path)


def silence() -> float:
    """The seconds since this process's last beat."""
    return time.monotonic() - _last


def file_of(events_file: str | Path, pid: int) -> Path:
    """The file of a step's process, which also writes its stack there when it is asked to."""
    return Path(f"{events_file}.{pid}")
