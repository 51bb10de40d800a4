"""Starting and ending child processes. This imports little, so that a first step starts early."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from sparring.reporting import events

POLL_SECONDS = 0.01


class Process(subprocess.Popen[bytes]):
    """A child that ends together with whatever it has started."""

    def __init__(self, words: list[str], group: int | None = 0, **options: Any) -> None:
        """`group` is the process group to join: 0 makes a new one, and None is the parent's."""
        super().__init__(words, bufsize=0, process_group=group, **options)
        self._group = self.pid if group == 0 else group

    def send(self, line: str) -> None:
        assert self.stdin
        with suppress(BrokenPipeError):  # The process has died, which the next poll tells.
            self.stdin.write(f"{line}\n".encode())

    def end(self, patience: float = 0, pause: Callable[[float], object] = time.sleep) -> None:
        """Gives the process so many seconds to leave, then kills what is left of its group."""
        deadline = time.monotonic() + patience
        while self.poll() is None and time.monotonic() < deadline:
            pause(POLL_SECONDS)
        self.kill()
        if self._group:
            with suppress(ProcessLookupError, PermissionError):  # macOS says so of a dead group.
                os.killpg(self._group, signal.SIGKILL)
        self.wait()
        if self.stdin:
            self.stdin.close()


def how_it_ended(code: int) -> str:
    """The rest of a sentence about a process. A negative `code` is a signal, as in `Popen`."""
    if code >= 0:
        return f"exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was killed by {name} ({signal.strsignal(-code)})"


class StepProcesses:
    def __init__(
        self,
        module: str,
        events_file: Path,
        log: IO[bytes] | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """Each process runs `module`, which does the tasks that it reads from its input."""
        self._module, self.events_file, self._log = module, events_file, log
        variables = {events.VARIABLE: str(events_file), "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
        self._environment = {**environment, **variables}
        self._spare: Process | None = None

    def warm_up(self) -> None:
        """Lets the first process do its imports while this process does its own."""
        self._spare = self.take()

    def preload(self, package: str) -> None:
        """Lets the first process import a package that its steps will need."""
        if self._spare:
            self._spare.send(package)

    def take(self) -> Process:
        spare, self._spare = self._spare, None
        # -P, since the user's folder may hold a `random.py`.
        return spare or Process(
            [sys.executable, "-P", "-m", self._module],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=self._environment,
        )

    def log(self, text: str) -> None:
        """Adds to what the steps have printed."""
        os.write((self._log or sys.stderr).fileno(), text.encode())

    def close(self) -> None:
        if self._spare:
            self._spare.end()
