"""Running one of the user's commands: its log, its time limit, and no process left behind."""

import errno
import math
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.common import pulse
from sparring.common.errors import InputError, SparringError, TerminatedError
from sparring.common.redaction import redact
from sparring.common.signals import noting_stop_signals
from sparring.recipe.schema import Recipe
from sparring.runtime.processes import POLL_SECONDS, Process, how_it_ended
from sparring.store.code import unpack_code
from sparring.store.store import Store

_STOP_SECONDS = 10
_BYTES_KEPT = 1 << 16
_LINES_SHOWN, _CHARACTERS_SHOWN = 12, 700
_BRIEF_LINES, _BRIEF_CHARACTERS = 2, 200
# Its input closes however this process ends, even by SIGKILL.
_GUARD = "import os; os.read(0, 1); os.killpg(0, 9)"


class CommandError(SparringError):
    """A call that failed, with the last lines that it printed."""

    def __init__(self, command: str, cause: str, lines: list[str], *, ended_well: bool) -> None:
        last = "".join(f"\n  {line}" for line in lines)
        ending = f"Its last lines:{last}" if last else "It printed nothing."
        super().__init__(f"{command} {cause}. {ending}")
        said = " / ".join(line.strip()[:_BRIEF_CHARACTERS] for line in lines[-_BRIEF_LINES:])
        self.brief = f"{command} {cause}" + f", after printing: {said}" * bool(said)
        """The message in one line."""
        self.symptom = (cause, *lines[-1:])
        """Equal for two calls that failed alike."""
        self.ended_well = ended_well
        """Whether the command exited with status 0, and only what it wrote is at fault."""


class CannotStartError(CommandError, InputError):
    """The command names no program that can be run here."""


def working_folder(store: Store, code: str | None, scratch: Path) -> Path:
    """A step's own copy of the code, so that what a command leaves there reaches no other."""
    if not (folder := scratch / (code or "code").replace(":", "-")[:20]).exists():
        if code:
            unpack_code(store, code, unfinished := scratch / "unpacking")
            unfinished.rename(folder)
        folder.mkdir(exist_ok=True)
    return folder


class Call:
    """One call of `train.command` or `evaluate.command`."""

    def __init__(self, recipe: Recipe, section: str, words: list[str]) -> None:
        self._seconds: float = getattr(recipe, section).timeout_seconds or math.inf
        self._recipe, self._section, self._words = recipe, section, words
        self._output = self._unfinished_line = b""
        self._checkpoint: str | None = None
        self._ended_well = False

    def run(
        self, folder: Path, variables: dict[str, str], watch: Callable[[], bool] = lambda: False
    ) -> None:
        """Returns once the command has succeeded. `watch` keeps telling whether it has got on."""
        self._checkpoint = variables.get("SPARRING_CHECKPOINT")
        began = heard = time.monotonic()
        patience = self._recipe.watchdog.seconds or math.inf
        with noting_stop_signals() as stopped, self._started(folder, variables) as process:
            while process.poll() is None:
                if stopped():
                    raise TerminatedError(f"{self._section}.command was told to stop.")
                if time.monotonic() - began > self._seconds:
                    limit = f"{self._section}.timeout_seconds={self._seconds:g}"
                    raise self.failure(f"did not end within {limit}")
                if self._relay(process, POLL_SECONDS) | watch():
                    heard = time.monotonic()
                elif time.monotonic() - heard > patience:
                    raise self.failure(f"gave no sign of life for watchdog.seconds={patience:g}")
        if code := process.returncode:
            hint = ", perhaps for lack of memory" * (code == -signal.SIGKILL)
            raise self.failure(how_it_ended(code) + hint)
        self._ended_well = True

    def failure(self, cause: str) -> CommandError:
        """The message goes into the store and to the webhook, so it holds no secret."""
        output = self._output
        if len(output) == _BYTES_KEPT:  # Its first line is cut, perhaps in the middle of a secret.
            output = output.partition(b"\n")[2] or output
        shown = output.decode(errors="replace")
        if self._checkpoint:
            shown = shown.replace(self._checkpoint, "$SPARRING_CHECKPOINT")
        lines = [line for line in redact(shown).splitlines() if line.strip()][-_LINES_SHOWN:]
        while lines[1:] and sum(map(len, lines)) > _CHARACTERS_SHOWN:
            del lines[0]
        return CommandError(
            f"{self._section}.command ({redact(shlex.join(self._words))[:200]})",
            redact(cause)[:300],
            [line[:_CHARACTERS_SHOWN] for line in lines],
            ended_well=self._ended_well,
        )

    @contextmanager
    def _started(self, folder: Path, variables: dict[str, str]) -> Iterator[Process]:
        guard = Process([sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE)
        with guard, self._start(folder, variables, guard.pid) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.end(_STOP_SECONDS, lambda seconds: self._relay(process, seconds))
                for _ in range(16):  # A pipe holds at most 1 MiB, and a daemon may write for ever.
                    self._relay(process, 0)
                _log(self._unfinished_line)

    def _start(self, folder: Path, variables: dict[str, str], group: int) -> Process:
        # `python` is the one that has Sparring, whether or not its environment was activated.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        own = ("SPARRING_EVENTS", "SPARRING_PARENT", "SPARRING_LOG", pulse.VARIABLE)
        inherited = {name: value for name, value in os.environ.items() if name not in own}
        inherited.pop("PYTHONSAFEPATH", None)  # A script imports the modules beside it.
        try:
            return Process(
                self._words,
                group,
                cwd=folder,
                env=inherited | variables | {"PATH": path, "PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            advice = (
                "It is a list of words that no shell reads, such as [python, train.py] or "
                "[./train], and starts in the stored copy of `code`"
            )
            if error.errno == errno.E2BIG:
                advice = "`params` must fit in 128 kB as JSON. Put large tables in a file in `code`"
            cause = f"cannot start {redact(self._words[0])!r}: {error.strerror}. {advice}"
            raise CannotStartError(
                f"{self._section}.command", cause, [], ended_well=False
            ) from error

    def _relay(self, process: Process, seconds: float) -> bool:
        """Passes the command's output on to the step's log, and keeps its end."""
        assert process.stdout
        pulse.beat()  # A hang is found by `run`, which knows the command's last lines.
        if not select.select([process.stdout], [], [], seconds)[0]:
            return False
        if data := process.stdout.read(_BYTES_KEPT):
            self._output = (self._output + data)[-_BYTES_KEPT:]
            text = self._unfinished_line + data  # A secret may be split between two reads.
            end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            end = len(text) if len(text) - end > _BYTES_KEPT else end
            _log(text[:end])
            self._unfinished_line = text[end:]
        else:
            time.sleep(seconds / 10)
        return bool(data)


def _log(output: bytes) -> None:
    if output:
        print(redact(output.decode(errors="replace")), end="", file=sys.stderr, flush=True)
