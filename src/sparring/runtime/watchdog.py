"""Noticing that a step hangs, learning where, and ending all that it started."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

STACK_SIGNAL = signal.SIGUSR1

_STACK_SECONDS = 5
_FRAME = re.compile(r'File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')


class Watchdog:
    """Times a step's silence by this process's own steady clock."""

    def __init__(self, pid: int, pulse_file: Path) -> None:
        self._pid, self._file = pid, pulse_file
        self._seen, self._since = 0, time.monotonic()

    def silence(self) -> float:
        with suppress(FileNotFoundError):  # The process is still starting.
            if (touched := self._file.stat().st_mtime_ns) != self._seen:
                self._seen, self._since = touched, time.monotonic()
        return time.monotonic() - self._since

    def stack(self) -> str:
        """Of every thread. `faulthandler` answers even while native code holds the interpreter."""
        if not self._file.exists():
            return ""
        os.kill(self._pid, STACK_SIGNAL)
        os.kill(self._pid, signal.SIGCONT)
        text, deadline = "", time.monotonic() + _STACK_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.1)
            before, text = text, self._file.read_text(errors="replace")
            if text and text == before:
                break
        return text


def hang_cause(seconds: float, stack: str) -> str:
    frame = _FRAME.search(stack.rpartition("most recent call first")[2])  # The main thread's.
    where = frame and f", in {frame['function']} ({Path(frame['file']).name}, line {frame['line']})"
    return (
        f"it hung: no progress for {seconds:g} s{where or ''}. If it was only slow, raise "
        "watchdog.seconds."
    )


@contextmanager
def killing_descendants(pid: int) -> Iterator[None]:
    """Those that have left its process group too. They are listed while their parents live."""
    import psutil

    descendants = []
    with suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(pid).children(recursive=True)
    try:
        yield
    finally:
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
