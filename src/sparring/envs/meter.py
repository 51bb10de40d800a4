"""Counts the steps that simulators on the host take, and the processes of theirs that die."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sparring.common.errors import SparringError


class CutShortError(SparringError):
    """Episodes could not be played to their ends, for a reason that says nothing of the agent."""


class OutOfStepsError(CutShortError):
    """The next step would pass `simulator.max_steps`."""


class Meter:
    """This one allows any number of steps. A run gives each of its stages one of its own."""

    def __init__(self) -> None:
        self.spent = self.deaths = 0
        self._limit = math.inf

    def left(self) -> float:
        return self._limit - self.spent

    def spend(self, steps: int) -> None:
        """Comes before the steps are taken, and raises `OutOfStepsError` if they must not be."""
        if self.spent + steps > self._limit or not self._covers(steps):
            raise OutOfStepsError(
                "The steps that simulator.max_steps allows have run out. Raise it, or lower "
                "evaluate.pairs and evaluate.gate.batch."
            )
        self.spent += steps

    def note_death(self, cause: str) -> None:
        self.deaths += 1

    def note_doubt(self, text: str) -> None:
        """Takes what a simulator shows that may be a fault. A run warns of it."""

    @contextmanager
    def at_most(self, steps: float) -> Iterator[None]:
        before, self._limit = self._limit, min(self._limit, self.spent + steps)
        try:
            yield
        finally:
            self._limit = before

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Within the block, this is the `current_meter`."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _covers(self, steps: int) -> bool:
        return True


_OUTSIDE_A_RUN = Meter()
_current = ContextVar("meter", default=_OUTSIDE_A_RUN)


def current_meter() -> Meter:
    return _current.get()
