"""Python's cycle collector, in the processes that are Sparring's own."""

import atexit
import gc


def collect_less_often() -> None:
    """Importing and tracing make millions of lasting objects, which it would walk again and again.

    In a smoke run of `go-small`, collection would otherwise take 0.6 s, of about 7 s.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Collecting them on the way out takes up to a third of a second.
