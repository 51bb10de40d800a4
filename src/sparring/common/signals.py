"""The signals that ask a process to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handling_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Gives SIGTERM and Ctrl-C to `handler`. Python allows that in the main thread alone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


@contextmanager
def noting_stop_signals() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether SIGTERM or Ctrl-C has come."""
    received: list[int] = []  # An Event has a lock, which the interrupted thread might hold.
    with handling_stop_signals(lambda number, _: received.append(number)):
        yield lambda: bool(received)
