"""Mending what `verify` finds. Nothing is deleted, and a repair that is cut off can be redone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from sparring.common.errors import ConflictError, CorruptError
from sparring.store.code import code_key
from sparring.store.decisions.head import COPY, HEAD
from sparring.store.decisions.rows import log_key
from sparring.store.decisions.upkeep import mend
from sparring.store.folders import FILES
from sparring.store.forgotten import DONE, forgotten, write_order
from sparring.store.line import Line
from sparring.store.records.checksummed_json import seal, sha256
from sparring.store.records.manifests import Manifest, timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Change, Registry
from sparring.store.store import LINES, DamagedError, Store, blob_key, manifest_key
from sparring.store.upkeep.forget import finish_forgetting
from sparring.store.upkeep.gone import (
    CODE,
    PARAMS_BLOB,
    Record,
    by_hand,
    has_checkpoint,
    infer_record,
    publish,
    read_record,
)
from sparring.store.upkeep.inventory import owner, take_inventory
from sparring.store.upkeep.rebuild import (
    STAGES,
    WHO,
    Weights,
    place,
    rebuild_manifest,
    rebuild_registry,
)
from sparring.store.upkeep.rehearsal import Rehearsal
from sparring.store.upkeep.unfinished import has_blobs, withdraw
from sparring.store.upkeep.verify import verify

_SCRATCH = ("export", "snapshot", "outcomes", "failures", "listings")
"""No other manifest names one of these."""


@dataclass(frozen=True)
class Action:
    action: Literal["rebuild", "set aside", "give up", "redo", "move", "leave"]
    key: str
    detail: str


def repair(line: Line, weights: Weights, *, apply: bool) -> list[Action]:
    """Rehearses first, so that a line which is past mending is left as it is."""
    rehearsed = Line(Store(Rehearsal(line.store.objects)), line.name)
    actions = list(_forgets(rehearsed))
    if actions and not rehearsed.find_registry():  # The line begins again.
        return list(_forgets(line)) if apply else actions
    actions += _registry(rehearsed)
    actions += _record(rehearsed)
    problems = list(verify(rehearsed).problems)
    actions += _Repair(rehearsed, weights).run(problems)
    if not (apply and actions):
        return actions
    return [
        *_forgets(line),
        *_registry(line),
        *_record(line),
        *_Repair(line, weights).run(problems),
    ]


def _forgets(line: Line) -> Iterator[Action]:
    with line.store.skip_damaged():  # Then the damage is mended first.
        for each in finish_forgetting(line):
            yield Action("redo", manifest_key(each.manifest.id), "this `forget` was cut off")


def _record(line: Line) -> Iterator[Action]:
    """Until the record of what is gone can be read, `verify` cannot tell what is lost."""
    registry = line.registry()
    try:
        read_record(line, registry)
    except DamagedError as error:
        _publish(line, registry, infer_record(line))
        yield Action("rebuild", error.key, "from what is left")


def _publish(line: Line, registry: Registry, record: Record) -> None:
    if not publish(line, registry, record, {}):
        raise ConflictError(f"'{line.name}' changed during the repair. Run it again.")


def _registry(line: Line) -> Iterator[Action]:
    store = line.store
    try:
        line.registry()
    except DamagedError:
        registry = rebuild_registry(line, take_inventory(line).manifests)
        line.restore(registry)
        yield Action(
            "rebuild",
            line.registry_key,
            f"from the plans and decisions, with generation {registry.champion} as champion. A "
            "pin, promotion or rollback by hand that no run has met must be made again",
        )
        return
    store.load_sound(line.copy_key, Registry)
    damaged = [key for key in (line.registry_key, line.copy_key) if key in store.passed_over]
    if damaged:
        line.update(lambda registry: registry)
    yield from (Action("rebuild", key, "from its twin") for key in damaged)


class _Repair:
    def __init__(self, line: Line, weights: Weights) -> None:
        self.line, self.store, self.weights = line, line.store, weights
        self.registry = line.registry()
        self.published = read_record(line, self.registry)
        self.record = dict(self.published)

    def run(self, problems: list[str]) -> Iterator[Action]:
        for key in sorted(problems, key=_order):
            yield from self._mend(key)
        self._publish()
        yield from self._move_off_lost_checkpoints()
        number = self.registry.latest + 1
        if (plan := self.line.find(number, "plan")) and not self._can_be_carried_out(plan):
            withdraw(self.line, number)
            yield Action("redo", manifest_key(plan.id), "it needs what is lost")

    def _mend(self, key: str) -> Iterator[Action]:
        line, store, manifest_id = self.line, self.store, owner(key)
        if not key.startswith(LINES):
            store.set_aside(key)
            self._lose(key, CODE)
            yield Action("give up", key, "a run of the same code stores it again")
            return
        if (other := key.split("/")[1]) != line.name:
            yield Action("leave", key, f"it is another line's: sparring repair {other}")
            return
        if key.startswith(log_key(line)):
            is_head = key.removeprefix(log_key(line)) in (HEAD, COPY)
            yield Action("rebuild" if is_head else "give up", key, mend(line, key))
            return
        if manifest_id is None:
            store.set_aside(key)
            yield Action("set aside", key, "the next run writes what it needs of it")
            return
        number, stage = place(manifest_id)
        manifest = store.find_undamaged(manifest_id)
        if stage == "forgets":
            yield from self._mend_order(manifest_id, key)
        elif stage in _SCRATCH and not (manifest and stage == "outcomes"):
            store.set_aside(manifest_key(manifest_id))
            store.set_aside_under(f"{manifest_id}/")
            yield Action("set aside", key, "training does not need it")
        elif number is not None and number > self.registry.latest:
            withdraw(line, number, stage)
            yield Action("redo", key, f"the next run starts this generation again at {stage}")
        elif key == manifest_key(manifest_id):
            if not manifest:
                yield self._rebuild(manifest_id)
        elif manifest:
            yield from self._mend_blob(manifest, key)

    def _mend_order(self, manifest_id: str, key: str) -> Iterator[Action]:
        twin = manifest_id.removesuffix(DONE) if manifest_id.endswith(DONE) else manifest_id + DONE
        if key == manifest_key(manifest_id) and self.store.find_undamaged(manifest_id):
            yield Action("leave", key, "this `forget` met damage. Repair again to finish it")
            return
        self.store.set_aside(manifest_key(manifest_id))
        self.store.set_aside_under(f"{manifest_id}/")
        if whole := next((r for r in forgotten(self.line) if r.manifest.id == twin), None):
            write_order(self.line, manifest_id, whole.order, by_hand(whole.manifest))
            yield Action("rebuild", key, "from its twin")
        else:
            yield Action("give up", key, "runs may read its files again, so repeat that `forget`")

    def _rebuild(self, manifest_id: str) -> Action:
        key, stage = manifest_key(manifest_id), place(manifest_id)[1]
        self.store.set_aside(key)
        manifest = rebuild_manifest(self.line, self.registry, manifest_id, self.weights)
        if not manifest.blobs:
            self.store.set_aside_under(f"{manifest_id}/")
        whole = any(name.startswith(("state/", FILES)) for name in manifest.blobs)
        if stage == "train" and not whole:
            self._lose(manifest_id, *{"state/", PARAMS_BLOB}.difference(manifest.blobs))
        if held_data := stage in ("collect", "datasets"):
            self._lose(manifest_id)
        self._publish()  # First, since nothing in the stand-in shows what it lacks.
        self.store.objects.create(key, seal(manifest))
        if held_data:
            return Action("give up", key, _consequence(stage))
        return Action("rebuild", key, "from what other manifests repeat of it")

    def _publish(self) -> None:
        if self.record != self.published:
            _publish(self.line, self.registry, self.record)
            self.registry, self.published = self.line.registry(), dict(self.record)

    def _mend_blob(self, manifest: Manifest, key: str) -> Iterator[Action]:
        self.store.set_aside(key)
        for name, blob in manifest.blobs.items():
            if blob_key(manifest.id, blob) != key:
                continue
            data = self.weights.from_state(self.store, manifest) if name == PARAMS_BLOB else None
            data = data if blob.size else b""
            if data is not None and sha256(data) == blob.sha256:
                self.store.objects.put(key, data)
                yield Action("rebuild", key, "to the same checksum")
            else:
                self._lose(manifest.id, name)
                yield Action("give up", key, _consequence(place(manifest.id)[1]))

    def _lose(self, manifest_id: str, *names: str) -> None:
        self.record[manifest_id] = sorted({*self.record.get(manifest_id, ()), *names})

    def _has(self, number: int, *, to_train: bool = False) -> bool:
        return has_checkpoint(self.record, self.line.id(number, "train"), to_train=to_train)

    def _move_off_lost_checkpoints(self) -> Iterator[Action]:
        line, before = self.line, self.registry
        champions = (event.champion for event in reversed(before.history))
        candidates = chain(self._ancestry(), champions)
        head = next((n for n in candidates if self._has(n, to_train=True)), None)
        if head is None:
            raise CorruptError(
                f"'{line.name}' has no whole checkpoint to train on from. Restore one from a "
                "backup, or train another line."
            )

        def change(registry: Registry) -> Registry:
            if not self._has(registry.champion):
                reason = f"the weights of generation {registry.champion} were lost"
                champion = self._successor(registry, head)
                action: Change = "rollback" if champion in registry.champions() else "promote"
                registry = registry.after(action, champion, WHO, timestamp(), reason)
            if (queued := registry.next_canary) and not self._has(queued.generation):
                registry = registry.model_copy(update={"next_canary": None})
            if (canary := registry.canary) and not self._has(canary.generation):
                lost = canary.model_copy(update={"state": "withdrawn", "reason": "it was lost"})
                registry = registry.concluding(lost, WHO, timestamp())
            whole = self._has(registry.head, to_train=True)
            return registry if whole else registry.model_copy(update={"head": head})

        after = line.update(change)
        for role in ("champion", "head"):
            if (old := getattr(before, role)) != (new := getattr(after, role)):
                detail = f"the {role} becomes generation {new}, since {old} is lost"
                if role == "champion" and line.is_untrained(new):
                    detail += ". It is untrained, so servers wait for the next promotion"
                yield Action("move", line.registry_key, detail)

    def _successor(self, registry: Registry, head: int) -> int:
        """The last trained champion that is whole, or else the nearest such from the head back."""
        whole = filter(self._has, chain(reversed(registry.champions()), self._ancestry()))
        return next((number for number in whole if not self.line.is_untrained(number)), head)

    def _ancestry(self) -> Iterator[int]:
        return self.line.ancestry(self.registry.head)

    def _can_be_carried_out(self, manifest: Manifest) -> bool:
        plan = manifest.result(Plan)
        players = [plan.collector or "", self.line.id(plan.champion or 0, "train")]
        code = manifest.recipe.get("code")
        return (
            (not code or any(self.store.objects.list(code_key(code))))
            and has_checkpoint(self.record, plan.parent or "", to_train=True)
            and all(has_checkpoint(self.record, each, to_train=False) for each in players)
            and all(has_blobs(self.line, each) for each in plan.all_datasets)
        )


def _order(key: str) -> tuple[int, int, str]:
    """A manifest is rebuilt after those that it is made from."""
    number, stage = place(manifest_id) if (manifest_id := owner(key)) else (None, "")
    return -1 if number is None else number, STAGES.index(stage) if stage in STAGES else 0, key


def _consequence(stage: str) -> str:
    return {
        "collect": "training goes on without this shard",
        "datasets": "the next run reads its sources again",
    }.get(stage, "nothing else holds it")
