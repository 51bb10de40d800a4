"""Running one of the user's commands: its log, its time limit, and no process left behind."""

import math
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparring import pulse
from sparring.errors import InputError, SparringError, TerminatedError
from sparring.recipe.schema import Recipe
from sparring.signals import handling_stop_signals

_POLL_SECONDS = 0.01
_STOP_SECONDS = 10
_BYTES_KEPT = 1 << 16
_LINES_SHOWN, _CHARACTERS_SHOWN = 12, 700
_CREDENTIAL = re.compile("KEY|SECRET|TOKEN|PASS|_PWD|AUTH|CREDENTIAL", re.IGNORECASE)
# Its input closes however this process ends, even by SIGKILL.
_GUARD = "import os; os.read(0, 1); os.killpg(0, 9)"


class Call:
    """One call of `train.command` or `evaluate.command`."""

    def __init__(self, recipe: Recipe, section: str) -> None:
        settings = getattr(recipe, section)
        self._words: list[str] = settings.command
        self._seconds: float = settings.timeout_seconds or math.inf
        self._recipe, self._section = recipe, section
        self._output = b""

    def run(
        self, folder: Path, variables: dict[str, str], watch: Callable[[], bool] = lambda: False
    ) -> None:
        """Returns once the command has succeeded. `watch` keeps telling whether it has got on."""
        stopped: list[int] = []
        began = heard = time.monotonic()
        patience = self._recipe.watchdog.seconds or math.inf
        with (
            handling_stop_signals(lambda number, _: stopped.append(number)),
            self._started(folder, variables) as process,
        ):
            while process.poll() is None:
                if stopped:
                    raise TerminatedError(f"{self._section}.command was told to stop.")
                if time.monotonic() - began > self._seconds:
                    limit = f"{self._section}.timeout_seconds={self._seconds:g}"
                    raise self.failure(f"did not end within {limit}")
                if self._relay(process, _POLL_SECONDS) | watch():
                    heard = time.monotonic()
                elif time.monotonic() - heard > patience:
                    raise self.failure(f"gave no sign of life for watchdog.seconds={patience:g}")
                pulse.beat()  # A hang is found here, where its last lines are known.
        if (code := process.returncode) < 0:
            hint = ", perhaps for lack of memory" * (code == -signal.SIGKILL)
            raise self.failure(f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}")
        if code:
            raise self.failure(f"exited with status {code}")

    def failure(self, cause: str) -> SparringError:
        """The message goes into the store and to the webhook, so it holds no secret."""
        shown = self.redacted(self._output.decode(errors="replace"))
        shown = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f]", "", shown)
        lines = [line for line in shown.splitlines() if line.strip()][-_LINES_SHOWN:]
        while lines[1:] and sum(map(len, lines)) > _CHARACTERS_SHOWN:
            del lines[0]
        last = "\n".join(f"  {line[:_CHARACTERS_SHOWN]}" for line in lines)
        command = shlex.join(self._words)[:200]
        ending = f"Its last lines:\n{last}" if last else "It printed nothing."
        return SparringError(
            f"{self._section}.command ({command}) {self.redacted(cause)[:300]}. {ending}"
        )

    def redacted(self, text: str) -> str:
        """With `$NAME` for the value of any variable that could be a secret."""
        names = {
            part: name
            for name, value in os.environ.items()
            for part in map(str.strip, value.splitlines())
            if len(part) >= 8
            or (
                len(part) >= 4
                and (_CREDENTIAL.search(name) or name in self._recipe.cluster.secrets)
            )
        }
        if not names:
            return text
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(pattern, lambda found: f"${names[found[0]]}", text)

    @contextmanager
    def _started(
        self, folder: Path, variables: dict[str, str]
    ) -> Iterator["subprocess.Popen[bytes]"]:
        guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0
        )
        with guard, self._start(folder, variables, guard.pid) as process:
            try:
                yield process
            finally:
                process.terminate()
                deadline = time.monotonic() + _STOP_SECONDS
                while process.poll() is None and time.monotonic() < deadline:
                    self._relay(process, _POLL_SECONDS)
                    pulse.beat()
                process.kill()
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(guard.pid, signal.SIGKILL)
                for _ in range(16):  # A pipe holds at most 1 MiB, and a daemon may write for ever.
                    self._relay(process, 0)

    def _start(
        self, folder: Path, variables: dict[str, str], group: int
    ) -> "subprocess.Popen[bytes]":
        # `python` is the one that has Sparring, whether or not its environment was activated.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        own = ("SPARRING_EVENTS", "SPARRING_PARENT", pulse.VARIABLE)
        inherited = {name: value for name, value in os.environ.items() if name not in own}
        inherited.pop("PYTHONSAFEPATH", None)  # A script imports the modules beside it.
        try:
            return subprocess.Popen(
                self._words,
                bufsize=0,
                cwd=folder,
                env=inherited | variables | {"PATH": path, "PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=group,
            )
        except OSError as error:
            raise InputError(
                f"{self._section}.command cannot start {self._words[0]!r}: {error.strerror}. It "
                "is a list of words that no shell reads, such as [python, train.py] or [./train], "
                "and starts in the stored copy of `code`."
            ) from error

    def _relay(self, process: "subprocess.Popen[bytes]", seconds: float) -> bool:
        """Passes the command's output on to the step's log, and keeps its end."""
        assert process.stdout
        if not select.select([process.stdout], [], [], seconds)[0]:
            return False
        if data := process.stdout.read(_BYTES_KEPT):
            self._output = (self._output + data)[-_BYTES_KEPT:]
            print(data.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        else:
            time.sleep(seconds / 10)
        return bool(data)
