"""Python's cycle collector, in the processes that are Sparring's own."""

import gc


def collect_less_often() -> None:
    """Importing and tracing make millions of lasting objects, which it would walk again and again.

    That is about a fifth of the time that importing JAX, Flax, Orbax and kfp takes.
    """
    gc.set_threshold(30_000)
