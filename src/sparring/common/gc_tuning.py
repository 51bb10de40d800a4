"""Python's cycle collector, in the processes that are Sparring's own."""

import gc


def collect_less_often() -> None:
    """Importing and tracing make millions of lasting objects, which it would walk again and again.

    In a smoke run of `go-small`, collection then takes 0.2 s instead of 0.6 s, of about 7 s.
    """
    gc.set_threshold(30_000)
