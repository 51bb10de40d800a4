"""Timing work apart from the tracing and compiling that it sets off."""

import time
from typing import Self

from jax import monitoring

_COMPILING = "/jax/core/compile/"


class Stopwatch:
    """Runs inside a `with`. Loading a program from the compilation cache counts as compiling."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []
        self._ended: float | None = None

    def __enter__(self) -> Self:
        monitoring.register_event_time_span_listener(self._note)
        self._started = time.time()  # The clock of JAX's spans.
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = time.time()
        monitoring.unregister_event_time_span_listener(self._note)

    def _note(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith(_COMPILING):
            self._spans.append((start_time, end_time))

    @property
    def compiling(self) -> float:
        """Seconds. A function that is traced inside another is counted once."""
        total, covered = 0.0, self._started
        for start, end in sorted(self._spans):
            total += max(end - max(start, covered), 0)
            covered = max(covered, end)
        return total

    @property
    def working(self) -> float:
        """Seconds."""
        return (self._ended or time.time()) - self._started - self.compiling
