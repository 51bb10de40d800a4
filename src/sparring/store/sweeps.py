"""Where a sweep stands. Each round's record holds all of it, and the trials are ordinary lines."""

import re
import uuid
from contextlib import suppress
from typing import Any

from sparring.common.redaction import redact
from sparring.store.objects import PreconditionError
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.store import Store

SWEEPS = "sweeps/"
_TRIAL_RUN = ".trial-"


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
    flaw: str | None = None
    """Why no gate could promote that generation, such as a broken floor. A later one may do."""
    read: int = 0
    """The last generation whose verdict has been read."""
    confirms: bool = False
    """Its seed takes no part in the search."""
    stopped: bool = False
    failure: str | None = None

    @property
    def is_live(self) -> bool:
        return not (self.stopped or self.failure)

    @property
    def is_due(self) -> bool:
        return self.is_live and self.score is None

    @property
    def reference(self) -> str:
        return f"{self.line}@{self.generations}"


class Best(Document):
    settings: dict[str, Any] | None
    """None in a population, whose best checkpoint may come from several."""
    reference: str
    """The checkpoint, or one of the setting's."""
    score: float | None
    interval: tuple[float, float] | None
    runner_up: dict[str, Any] | None = None
    runner_up_reference: str | None = None
    lead: tuple[float, float] | None = None
    """The interval of its lead over the runner-up."""
    shown: bool = False


class Round(Document):
    number: int
    recipe: dict[str, Any]
    release: str | None = None
    """Of the Sparring that began the sweep."""
    start: str | None = None
    """The recipe's `start_from` as `LINE@7`, as it stood when the sweep began."""
    trials: list[Trial] = []
    score: str | None = None
    lower_is_better: bool = False
    parents: list[str] = []
    """The checkpoints that a member of the population took over from another."""
    best: Best | None = None
    no_winner: str | None = None
    """Why there is no best. One of the two is set in a run's last record."""

    @property
    def is_finished(self) -> bool:
        return bool(self.best or self.no_winner)

    @property
    def is_population(self) -> bool:
        return bool(self.recipe["sweep"]["strategy"] == "population")


class _Failure(Document):
    cause: str


def trial_line(sweep: str, setting: int, seed: int) -> str:
    return f"{sweep}-t{setting}-s{seed}"


def trial_run_id(run_id: str) -> str:
    """A new id for a trial's run, which is a part of the sweep's run."""
    return f"{run_id[:110]}{_TRIAL_RUN}{uuid.uuid4().hex[:8]}"


def is_trial(run_id: str) -> bool:
    return whole_run_id(run_id) != run_id


def whole_run_id(run_id: str) -> str:
    """The run that a user or an orchestrator started: for a trial's, the sweep's."""
    return re.sub(rf"{re.escape(_TRIAL_RUN)}[0-9a-f]{{8}}$", "", run_id)


def sweep_starts(store: Store) -> dict[str, str]:
    """The id of the checkpoint that each sweep's trials start from, by the sweep's name."""
    records = {name: SweepRecords(store, name).newest() for name in store.objects.folders(SWEEPS)}
    starts = {name: each.start.split("@") for name, each in records.items() if each and each.start}
    return {name: f"{line}/{int(number):06d}/train" for name, (line, number) in starts.items()}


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
        self.store.objects.put(f"{self._failures}{line}.json", seal(_Failure(cause=redact(cause))))

    def claim(self, line: str, run_id: str, shard: int) -> bool:
        """Whether this shard was the run's first to ask for a trial that no round had planned."""
        key, own = f"{SWEEPS}{self.name}/claims/{run_id}/{line}", str(shard).encode()
        with suppress(PreconditionError):
            self.store.objects.create(key, own)
        return self.store.objects.read(key)[0] == own

    def failures(self) -> dict[str, str]:
        """The cause, by line."""
        keys = [info.key for info in self.store.objects.list(self._failures)]
        return {
            key.removeprefix(self._failures).removesuffix(".json"): found.cause
            for key in keys
            if (found := self.store.load_sound(key, _Failure))
        }
