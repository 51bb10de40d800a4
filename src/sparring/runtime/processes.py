"""Starting the processes that do steps. This imports little, so that the first can start early."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from sparring.reporting import events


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
        self._spare: subprocess.Popen[bytes] | None = None

    def warm_up(self) -> None:
        """Lets the first do its imports while this process does its own."""
        self._spare = self.take()

    def preload(self, package: str) -> None:
        """Lets the first import a package that its steps will need."""
        if self._spare and self._spare.stdin:
            with suppress(BrokenPipeError):  # It has died, which its first step will tell.
                self._spare.stdin.write(f"{package}\n".encode())

    def take(self) -> "subprocess.Popen[bytes]":
        spare, self._spare = self._spare, None
        # -P, since the user's folder may hold a `random.py`.
        return spare or subprocess.Popen(
            [sys.executable, "-P", "-m", self._module],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=self._environment,
            process_group=0,
        )

    def log(self, text: str) -> None:
        """Adds to what the steps have printed."""
        os.write((self._log or sys.stderr).fileno(), text.encode())

    def close(self) -> None:
        if self._spare:
            self._spare.kill()
            self._spare.communicate()
