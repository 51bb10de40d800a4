"""An outside engine, spoken to over the Go Text Protocol on its standard input and output."""

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from typing import Self

from sparring.common.errors import InputError, SparringError
from sparring.recipe.sections.evaluation import ENGINE_PREFIX

_LONGEST_ANSWER = 1 << 20
_LOG_KEPT = 2000
_GOODBYE_SECONDS = 2


class EngineError(SparringError):
    """The engine crashed, hung or broke the protocol or the rules. No game is scored for it."""


def engine_arguments(name: str) -> list[str]:
    """The words of `gtp:COMMAND`, split as a shell would. No shell runs them."""
    try:
        words = shlex.split(name.removeprefix(ENGINE_PREFIX))
    except ValueError as error:
        raise InputError(f"{name!r} cannot be split into words: {error}.") from error
    if not words:
        raise InputError("gtp: needs a command, such as 'gtp:gnugo --mode gtp'.")
    # Debian puts GNU Go where root's PATH, and so a container's, does not look.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/games"])
    program = shutil.which(os.path.expanduser(words[0]), path=path)  # noqa: PTH111
    if program is None:
        raise InputError(f"There is no program {words[0]!r} for {name!r}. Give its full path.")
    return [program, *words[1:]]


class Engine:
    """A running engine, which has `seconds` to answer each command. Use it in a `with`."""

    def __init__(self, name: str, seconds: float) -> None:
        self.name = name
        self._seconds = seconds
        self._unread, self._log = b"", b""
        self._sound = True
        pipe = subprocess.PIPE
        try:
            # A group of its own, so that closing it also ends what a wrapper script started.
            self._process = subprocess.Popen(
                engine_arguments(name), stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
            )
        except OSError as error:
            raise InputError(f"{name!r} cannot be started: {error.strerror}.") from error
        pipes = (self._process.stdin, self._process.stdout, self._process.stderr)
        self._input, self._output, self._errors = (each.fileno() for each in pipes if each)
        self._open = [self._output, self._errors]
        os.set_blocking(self._input, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        process = self._process
        if self._sound and kind is None:
            self._seconds = _GOODBYE_SECONDS
            with suppress(EngineError, subprocess.TimeoutExpired):  # the games are in; it is killed
                self.ask("quit")
                process.wait(_GOODBYE_SECONDS)
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(process.pid, signal.SIGKILL)
        process.__exit__(None, None, None)

    def ask(self, command: str) -> str:
        """The answer to a command that must succeed."""
        succeeded, answer = self.attempt(command)
        if not succeeded:
            raise self.failure(f"refused '{command}': {answer[:200]!r}")
        return answer

    def attempt(self, command: str) -> tuple[bool, str]:
        """Whether the engine accepted a command, and its answer."""
        deadline = time.monotonic() + self._seconds
        try:
            os.write(self._input, f"{command}\n".encode())
        except BlockingIOError:
            raise self.failure(f"does not read its commands, such as '{command}'") from None
        except BrokenPipeError:
            raise self._ended(command) from None
        while True:
            self._unread = self._unread.lstrip()
            if self._unread[:1] not in b"=?" or len(self._unread) > _LONGEST_ANSWER:
                said = self._unread[:80].decode(errors="replace")
                raise self.failure(f"answered '{command}' with {said!r}, which is not GTP")
            if end := re.search(rb"\n[ \t]*\n", self._unread):
                answer, self._unread = self._unread[: end.start()], self._unread[end.end() :]
                return answer.startswith(b"="), answer[1:].decode(errors="replace").strip()
            if self._output not in self._open:
                raise self._ended(command)
            if not self._receive(deadline):
                raise self.failure(f"did not answer '{command}' within {self._seconds:g} s")

    def failure(self, what: str) -> EngineError:
        """The error for something that the engine did, with the end of its own log."""
        self._sound = False
        log = self._log.decode(errors="replace").strip()
        return EngineError(
            f"The engine {self.name!r} {what}." + (f" It last wrote:\n{log}" if log else "")
        )

    def _receive(self, deadline: float) -> bool:
        """Waits for output, keeping the end of the log. False if the deadline has passed."""
        if (left := deadline - time.monotonic()) <= 0:
            return False
        for pipe in select.select(self._open, [], [], min(left, 60))[0]:
            data = os.read(pipe, 1 << 16)
            if not data:
                self._open.remove(pipe)
            elif pipe == self._output:
                self._unread += data.replace(b"\r", b"")
            else:
                self._log = (self._log + data)[-_LOG_KEPT:]
        return True

    def _ended(self, command: str) -> EngineError:
        deadline = time.monotonic() + _GOODBYE_SECONDS
        while self._open and self._receive(deadline):
            pass
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GOODBYE_SECONDS)
        status = self._process.returncode
        how = "closed its output" if status is None else f"ended with status {status}"
        return self.failure(f"{how} before it answered '{command}'")
