"""Where a sweep stands. Each round's record holds all of it, and the trials are ordinary lines."""

import re
from contextlib import suppress
from typing import Any

from sparring.store.objects import PreconditionError
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.store import Store

SWEEPS = "sweeps/"


class Trial(Document):
    line: str
    setting: int
    """The same for all seeds of one setting."""
    settings: dict[str, Any]
    seed: int
    generations: int = 0
    """The generation up to which it is to be trained."""
    score: float | None = None
    """Of that generation, once the round is over."""
    confirms: bool = False
    """Its seed takes no part in choosing."""
    stopped: bool = False
    failure: str | None = None

    @property
    def is_live(self) -> bool:
        return not (self.stopped or self.failure)


class Best(Document):
    settings: dict[str, Any]
    reference: str
    """One of its checkpoints."""
    score: float | None
    interval: tuple[float, float] | None
    runner_up: dict[str, Any] | None = None
    lead: tuple[float, float] | None = None
    """The interval of its lead over the runner-up."""
    shown: bool = False


class Round(Document):
    number: int
    recipe: dict[str, Any]
    trials: list[Trial] = []
    score: str | None = None
    lower_is_better: bool = False
    parents: list[str] = []
    """The checkpoints that a member of the population took over from another."""
    best: Best | None = None
    """Set in a run's last record, which has nothing left to train."""


class _Failure(Document):
    cause: str


def trial_line(sweep: str, setting: int, seed: int) -> str:
    return f"{sweep}-t{setting}-s{seed}"


class SweepRecords:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._rounds, self._failures = f"{SWEEPS}{name}/rounds/", f"{SWEEPS}{name}/failures/"

    @classmethod
    def of_trial(cls, store: Store, line: str) -> "SweepRecords | None":
        named = re.fullmatch(r"(.+)-t\d+-s\d+", line)
        return cls(store, named[1]) if named else None

    def newest(self) -> Round | None:
        """A damaged record is passed over: the one before it leads to the same again."""
        keys = [info.key for info in self.store.objects.list(self._rounds)]
        return next(filter(None, (self.store.load_sound(key, Round) for key in keys[::-1])), None)

    def is_damaged(self) -> bool:
        return any(key.startswith(self._rounds) for key in self.store.passed_over)

    def write(self, record: Round) -> None:
        """The first record of a round wins."""
        key = f"{self._rounds}{record.number:06d}.json"
        if key in self.store.passed_over:
            self.store.set_aside(key)
        with suppress(PreconditionError):
            self.store.objects.create(key, seal(record))

    def fail(self, line: str, cause: str) -> None:
        self.store.objects.put(f"{self._failures}{line}.json", seal(_Failure(cause=cause)))

    def failures(self) -> dict[str, str]:
        """The cause, by line."""
        keys = [info.key for info in self.store.objects.list(self._failures)]
        return {
            key.removeprefix(self._failures).removesuffix(".json"): found.cause
            for key in keys
            if (found := self.store.load_sound(key, _Failure))
        }
