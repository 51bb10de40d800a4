"""Withdrawing data files from a line, with all that was learned from them.

The order is stored first, and from then on no run reads those files. Carrying it out can be
repeated, so the same command, `repair` or the next run finishes one that was cut off.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain

import numpy as np

from sparring.common.errors import ConflictError, InputError, StoreError
from sparring.store.code import read_code
from sparring.store.data_files import INDEX, DataFile
from sparring.store.decisions.upkeep import erase_days
from sparring.store.forgotten import DONE, Forgotten, Order, forgotten, forgotten_files, write_order
from sparring.store.leases import open_runs
from sparring.store.line import Line
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest, timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.records.results import Trained
from sparring.store.upkeep import erase
from sparring.store.upkeep.gone import by_hand, gone, has_checkpoint, publish
from sparring.store.upkeep.history import require_unpinned, storable, whoami
from sparring.store.upkeep.named_files import choose
from sparring.store.upkeep.rebuild import place
from sparring.store.upkeep.taint import Trail

_TRIES = 5


@dataclass(frozen=True)
class Forgetting:
    """What forgetting some files means for a line as it stands now."""

    line: Line
    files: list[DataFile]
    trail: Trail
    names: np.ndarray | None = field(default=None, compare=False)
    """Those of the files' rows, for a new order."""

    @classmethod
    def of(cls, line: Line, given: str, versions: Sequence[str] = ()) -> "Forgetting":
        trail = Trail(line.store)
        if not (known := [*trail.known_files(line), *forgotten_files(line)]):
            line.registry()  # Raises if there is no such line.
        names = trail.names_of(line, files := choose(line.name, known, given, versions))
        return cls(line, trail.with_repeats(line, files, names), trail, names)

    @cached_property
    def registry(self) -> Registry | None:
        return self.line.find_registry()

    @cached_property
    def datasets(self) -> list[str]:
        return self.trail.holding(self.trail.datasets_of(self.line), self.files)

    def repeats(self) -> list[str]:
        """The other files that hold the same rows. They stay, and are read again without those."""
        own = {file.fingerprint for file in self.files}
        same = {k for f in self.files for k in (f.passage, f.unordered, *f.repeated_in) if k}
        listed = (file for each in self.datasets for file in self.trail.files(each) or ())
        return sorted(
            {f.name for f in listed if same & {f.passage, f.unordered} and f.fingerprint not in own}
        )

    @cached_property
    def tainted(self) -> list[int]:
        """The generations that have learned from the files, withdrawn already or not."""
        found = self.trail.tainted(self.trail.checkpoints_of(self.line), self.files)
        return [place(each)[0] or 0 for each in found]

    @cached_property
    def head(self) -> int | None:
        """Where training goes on. None if nothing is left, so that the line begins again."""
        if not (registry := self.registry):
            return None
        if registry.head not in self.tainted:
            return registry.head
        others = chain(reversed(registry.champions()), range(registry.latest, -1, -1))
        candidates = chain(self.line.ancestry(registry.head), others)
        return next((n for n in candidates if self._can_stay(n, to_train=True)), None)

    @cached_property
    def champion(self) -> int | None:
        """Only one that has been champion takes the place, since no other has passed the gate."""
        if not (registry := self.registry) or self.head is None:
            return None
        if registry.champion not in self.tainted:
            return registry.champion
        return next(filter(self._can_stay, reversed(registry.champions())), self.head)

    @property
    def generations(self) -> list[int]:
        """Those that are to be withdrawn."""
        if not self.registry:
            return []
        if self.head is None:
            return sorted({*range(self.registry.latest + 1), *self.tainted})
        return sorted(set(self.tainted) - self.registry.withdrawn())

    @property
    def takes_champion(self) -> bool:
        return bool(self.registry and self.registry.champion != self.champion)

    @cached_property
    def stored(self) -> list[str]:
        """The datasets that still hold rows of the files, or quote them."""
        return [each for each in self.datasets if erase.blobs_of(self.line, each, but=INDEX)]

    def is_done(self) -> bool:
        records = forgotten(self.line)
        banned = {file.fingerprint for each in records for file in each.order.files}
        new = any(file.fingerprint not in banned for file in self.files)
        return not (new or self.generations or self.stored) and all(r.is_done for r in records)

    def unlisted(self) -> list[str]:
        """The datasets that may have held the files too, since their lists are lost."""
        return [d for d in self.trail.datasets_of(self.line) if self.trail.files(d) is None]

    def other_lines(self) -> list[str]:
        """Those that have read the same bytes, or gone on from a checkpoint that has."""
        found = []
        for name in sorted(set(self.line.store.line_names()) - {self.line.name}):
            with self.line.store.skip_damaged():
                other = Forgetting(Line(self.line.store, name), self.files, self.trail)
                if other.stored or (other.tainted and other.generations):
                    found.append(name)
        return found

    def copies_in_code(self) -> list[str]:
        """Code is shared by lines and needed by their checkpoints, so it is left to `scrub`."""
        line, versions, found = self.line, {file.version for file in self.files}, set[str]()
        plans = [f"{each.rpartition('/')[0]}/plan" for each in self.trail.checkpoints_of(line)]
        for code in filter(None, {plan.recipe.get("code") for plan in line.store.sound(plans)}):
            with suppress(StoreError):  # It was pruned.
                files = read_code(line.store, code).items()
                found.update(name for name, (data, _) in files if data and sha256(data) in versions)
        return sorted(found)

    def require_possible(self) -> None:
        if self.registry and self.takes_champion:
            require_unpinned(self.line, self.registry)
        require_idle(self.line)

    def apply(self, reason: str) -> None:
        line = self.line
        self.require_possible()
        if self.is_done():
            return
        ends = self.head is None
        order = Order(
            files=self.files,
            who=storable(whoami()),
            reason=storable(reason),
            ends=line.identity() if ends else None,
            history=self.registry.history if ends and self.registry else [],
        )
        name = f"{line.name}/forgets/{uuid.uuid4().hex[:8]}"
        record = write_order(line, name, order, by_hand(self._example()), self.names)
        # A run takes its lease and then looks for orders, so one of the two sees the other.
        require_idle(line, "No later run reads the files, and the next one withdraws the rest")
        _carry_out(line, record, self.trail)

    def _example(self) -> Manifest:
        if self.registry:
            return self.line.newest_manifest(self.registry.latest)
        datasets = self.line.store.sound(self.trail.datasets_of(self.line))
        return datasets[0] if datasets else forgotten(self.line)[0].manifest

    @cached_property
    def _gone(self) -> dict[str, list[str]]:
        return gone(self.line)

    def _can_stay(self, number: int, *, to_train: bool = False) -> bool:
        checkpoint = self.line.id(number, "train")
        if number in self.tainted or not has_checkpoint(self._gone, checkpoint, to_train=to_train):
            return False
        return self.line.manifest(number, "train").result(Trained).finite


def finish_forgetting(line: Line) -> list[Forgotten]:
    """Carries out the orders that were cut off, and returns them."""
    unfinished = [each for each in forgotten(line) if not each.is_done]
    for each in unfinished:
        _carry_out(line, each, Trail(line.store))
    return unfinished


def require_untainted(line: Line, checkpoint: Manifest, what: str) -> None:
    """A checkpoint from another line must not bring back what this one has forgotten."""
    if (files := forgotten_files(line)) and Trail(line.store).tainted([checkpoint.id], files):
        raise InputError(
            f"{what} has learned from a file that '{line.name}' has forgotten. Choose an earlier "
            f"checkpoint: `sparring lineage {checkpoint.line}@{checkpoint.generation}` shows when "
            "each file was first read."
        )


def require_idle(line: Line, state: str = "Nothing was changed") -> None:
    if alive := [lease for lease in open_runs(line).values() if lease.is_alive()]:
        raise ConflictError(
            f"A run of '{line.name}' is under way ({alive[0].run_id}, at {alive[0].step}), and "
            f"would store again what is withdrawn. {state}. Stop the run or wait for it, and "
            "repeat this command."
        )


def _carry_out(line: Line, record: Forgotten, trail: Trail) -> None:
    erase_days(line, record.order.files)
    if not record.order.ends:
        _withdraw(line, record, trail)
    elif not line.store.has(line.id(0, "plan")) or line.identity() == record.order.ends:
        erase.whole_line(line)
    write_order(line, record.manifest.id + DONE, record.order, by_hand(record.manifest))


def _withdraw(line: Line, record: Forgotten, trail: Trail) -> None:
    """The registry moves first, and then lists what goes, so that it never needs what is gone."""
    for _ in range(_TRIES):
        now = Forgetting(line, record.order.files, trail)
        update = line.update(partial(_moved, now, record.order))
        decided = [number for number in now.tainted if number <= update.latest]
        if not update.withdrawn().issuperset(decided):
            continue
        doomed = erase.doomed_blobs(line, update, decided, now.datasets)
        known = gone(line)
        lost = known | {k: sorted({*known.get(k, ()), *names}) for k, names in doomed.items()}
        if lost == known or publish(line, update, lost, {"manifests": len(doomed)}):
            erase.withdrawn(line, doomed, decided, now.datasets)
            if _cannot_finish(now, update):
                erase.unfinished(line, update.latest + 1)
            for number in (update.latest + 1, update.latest + 2):
                if not line.store.has(line.id(number, "plan")):  # It may be collected ahead.
                    erase.unfinished(line, number)
            return
    raise ConflictError(f"'{line.name}' keeps changing. Repeat this command later.")


def _moved(now: Forgetting, order: Order, registry: Registry) -> Registry:
    """The entry is a rollback's, which every reader of the history understands."""
    if registry != now.registry:
        return registry
    if (champion := now.champion) is None:
        raise ConflictError(f"'{now.line.name}' has lost every checkpoint that it could keep.")
    if not (withdrawn := [number for number in now.generations if number <= registry.latest]):
        return registry
    after = registry.after("rollback", champion, order.who, timestamp(), order.reason, now.head)
    event = after.history[-1].model_copy(update={"withdrawn": withdrawn})
    waiting = [number for number in after.waiting if number not in withdrawn]
    return after.model_copy(update={"history": [*registry.history, event], "waiting": waiting})


def _cannot_finish(now: Forgetting, registry: Registry) -> bool:
    """Whether an unfinished generation reads the files, or was planned before the line moved."""
    number = registry.latest + 1
    if not (plan := now.line.find(number, "plan")):
        return False
    reads = number in now.tainted or not set(now.datasets).isdisjoint(plan.inputs)
    return reads or plan.result(Plan).rollbacks != registry.rollbacks()
