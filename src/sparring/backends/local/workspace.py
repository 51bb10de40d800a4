"""A local run's folder in the user's cache, with its log and its events."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sparring.common.errors import SparringError
from sparring.common.user_cache import cache_folder, compilation_cache
from sparring.runtime.processes import StepProcesses

_LOGS_KEPT = 50


@dataclass(frozen=True)
class Workspace:
    folder: Path
    environment: dict[str, str]
    processes: StepProcesses


@contextmanager
def workspace() -> Iterator[Workspace]:
    """The first step's process starts at once, so open this before importing what is slow."""
    runs = cache_folder("runs")
    a_week_ago = time.time() - 7 * 24 * 3600
    for old in sorted(runs.iterdir())[:-_LOGS_KEPT]:
        if old.name < time.strftime("%Y%m%d", time.localtime(a_week_ago)):
            shutil.rmtree(old, ignore_errors=True)  # Another run may be removing it too.
    try:
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs))
        log = (folder / "steps.log").open("wb")
    except OSError as error:
        raise SparringError(
            f"Cannot write the run's log in {runs}: {error.strerror}. Free some space there, or "
            "set $XDG_CACHE_HOME."
        ) from error
    environment = compilation_cache() | dict(os.environ)
    processes = StepProcesses("sparring.loop.step", folder / "events.jsonl", log, environment)
    with log, closing(processes):
        processes.warm_up()
        yield Workspace(folder, environment, processes)
