"""Noticing that a step hangs, learning where, and ending all that it started."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sparring.common import pulse
from sparring.common.errors import HungError

T = TypeVar("T")

STACK_SIGNAL = signal.SIGUSR1

_STACK_SECONDS = 5
_LEAST_SECONDS = 120  # A short limit is meant for updates, and a webhook alone may take longer.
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


def unless_hung(work: Callable[[], T], seconds: float | None) -> T:
    """Does work in this process, and raises `HungError` inside it if it makes no progress."""
    if not seconds or threading.current_thread() is not threading.main_thread():
        return work()
    limit, done, main = max(seconds, _LEAST_SECONDS), threading.Event(), threading.get_ident()

    def interrupt(*_: object) -> None:
        if not done.is_set():
            raise HungError(hang_cause(limit, ""))

    def watch() -> None:
        pause = limit
        while not done.wait(pause):
            if (pause := limit - pulse.silence()) <= 0:
                signal.pthread_kill(main, signal.SIGUSR2)
                pause = limit

    before, watcher = signal.signal(signal.SIGUSR2, interrupt), threading.Thread(target=watch)
    watcher.start()
    try:
        return work()
    finally:
        done.set()
        watcher.join()
        signal.signal(signal.SIGUSR2, before)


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
