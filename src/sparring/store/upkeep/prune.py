"""Deleting bulk data that a line no longer needs. Manifests stay, so lineage stays whole.

What goes is first written down, and the registry is pointed at that record by compare-and-swap.
So a promotion either comes first and saves its checkpoint, or sees that it is gone; and the next
prune finishes an interrupted one.
"""

import errno
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sparring.common.errors import ConflictError, StoreError
from sparring.store.code import ARCHIVES, HOLDS, code_key
from sparring.store.decisions.in_force import production_of
from sparring.store.decisions.upkeep import expire, expired
from sparring.store.line import Line
from sparring.store.objects import ObjectInfo
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.registry import Registry
from sparring.store.store import LINES, RUNS, blob_key, manifest_key
from sparring.store.upkeep.code_needs import RETRIED_WITHIN_SECONDS, held_code, holds, unneeded
from sparring.store.upkeep.gone import (
    RECORD_BLOB,
    Record,
    bulk,
    infer_record,
    is_bulk,
    publish,
    read_record,
)
from sparring.store.upkeep.inventory import Inventory, take_inventory
from sparring.store.upkeep.rebuild import place
from sparring.store.upkeep.retention import Needs, find_needs

DEFAULT_KEEP = 10

_ABANDONED_SECONDS = 7 * 24 * 3600
_FIRST_ROOM_BYTES = 1 << 20
_TRIES = 5
_PARALLEL = 16
_SAFEST_FIRST = ("leftover", "report", "episodes", "dataset", "checkpoint", "code")


@dataclass(frozen=True)
class Deletion:
    id: str
    kind: str
    """`checkpoint`, `episodes`, `dataset`, `decisions`, `code`, `report` or `leftover`."""
    keys: list[str]
    size: int


@dataclass(frozen=True)
class Pruning:
    kept: dict[str, str]
    """The checkpoints that stay, each with its reason."""
    deletions: list[Deletion] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(deletion.size for deletion in self.deletions)


def default_keep(line: Line) -> int:
    recipe = line.newest_manifest(line.registry().latest).recipe
    return recipe.get("retention", {}).get("keep_generations") or DEFAULT_KEEP


def prune(line: Line, keep: int, provenance: Provenance | None = None, *, apply: bool) -> Pruning:
    """Finds what the line can do without, beyond its `keep` newest generations, and may delete it.

    Without a `provenance`, the record is that of a person's command, which also looks at the code
    of generations that were pruned before.
    """
    old = (expire if apply else expired)(line, production_of(line, line.registry()))
    early = [_deletion(f"{line.name}/log", "decisions", old)] if old else []
    """What goes ahead of the record: the log has its own, and the rest makes room for it."""
    unrecorded: Record = {}
    conflicts = 0
    while conflicts < _TRIES:
        registry, published = line.registry(), None
        with line.store.skip_damaged():
            published = read_record(line, registry)
        before = infer_record(line) if published is None else published
        pruning, record = _plan(line, registry, before | unrecorded, keep, provenance is None)
        whole = Pruning(pruning.kept, early + pruning.deletions)
        if not apply:
            return whole
        summary = {"keep": keep, "manifests": len(whole.deletions), "bytes": whole.size}
        try:
            done = record == published or publish(line, registry, record, summary, provenance)
        except StoreError as error:
            if not (_is_full(error) and pruning.deletions):
                raise
            early += _make_room(line, pruning.deletions, sum(each.size for each in early))
            unrecorded = {each.id: record[each.id] for each in early if each.id in record}
            continue
        if done:
            return Pruning(pruning.kept, early + _delete_all(line, pruning.deletions))
        conflicts += 1
    raise ConflictError(f"'{line.name}' keeps changing, so it was not pruned. Try again later.")


def _delete_all(line: Line, deletions: list[Deletion]) -> list[Deletion]:
    """Code goes last, unless a run or a pipeline has asked for it meanwhile."""
    done = [each for each in deletions if not each.id.startswith((ARCHIVES, HOLDS))]
    with ThreadPoolExecutor(_PARALLEL) as pool:
        list(pool.map(lambda deletion: _delete(line, deletion), done))
    for each in deletions:
        if each.id.startswith((ARCHIVES, HOLDS)) and each.keys[0] not in _held_keys(line):
            _delete(line, each)
            done.append(each)
    return done


def _held_keys(line: Line) -> set[str]:
    return {key for hold in holds(line.store)[0] for key in (hold.key, code_key(held_code(hold)))}


def _is_full(error: StoreError) -> bool:
    return getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def _make_room(line: Line, deletions: list[Deletion], freed: int) -> Iterator[Deletion]:
    """Frees more than all earlier tries did. Checkpoints go last: one could still be promoted."""
    wanted = max(freed, _FIRST_ROOM_BYTES)
    for deletion in sorted(deletions, key=lambda each: _SAFEST_FIRST.index(each.kind)):
        _delete(line, deletion)
        yield deletion
        if (wanted := wanted - deletion.size) < 0:
            return


def _plan(
    line: Line, registry: Registry, before: Record, keep: int, thorough: bool
) -> tuple[Pruning, Record]:
    inventory = take_inventory(line)
    needs = find_needs(line, registry, inventory, keep)
    stored = inventory.manifests - {line.id(number, "train") for number in registry.withdrawn()}
    kept = {each: why for each, why in needs.checkpoints.items() if each in stored}
    pruning, record = Pruning(dict(sorted(kept.items()))), dict(before)

    def delete(manifest: Manifest, kind: str, names: list[str]) -> None:
        present = inventory.blobs[manifest.id]
        keys = [blob_key(manifest.id, manifest.blobs[name]) for name in names]
        if found := [present[key] for key in keys if key in present]:
            record[manifest.id] = sorted({*record.get(manifest.id, ()), *names})
            pruning.deletions.append(_deletion(manifest.id, kind, found))

    reports, records, freed = [], [], []
    for manifest in _candidates(line, inventory, needs, before):
        if lost := list(inventory.unclaimed(manifest)):
            pruning.deletions.append(_deletion(manifest.id, "leftover", lost))
        if manifest.id.startswith(f"{line.name}/outcomes/"):
            reports.append(manifest)
        elif manifest.stage == "prune" and manifest.id != registry.pruned:
            records.append(manifest)
        elif (kind := _kind(manifest)) and not needs.include(manifest):
            delete(manifest, kind, bulk(manifest))
            freed += [manifest] * (kind == "checkpoint")
        elif kind == "dataset" and _is_whole(manifest, inventory):
            # A prune was interrupted before it reached this dataset, and a run took it up again.
            record.pop(manifest.id, None)
    for manifest in sorted(reports, key=lambda each: each.id)[:-keep]:
        delete(manifest, "report", bulk(manifest))
    # Each record repeats the ones before. Tidying them is not worth a new record by itself.
    for manifest in records:
        if record != before or manifest.id in before:
            delete(manifest, "leftover", [RECORD_BLOB])
    pruning.deletions.extend(_scratch(inventory, registry, needs))
    pruning.deletions.extend(_old_runs(line, inventory))
    if thorough and any(line.store.objects.list(ARCHIVES)):
        freed += line.store.sound([each for each in before if each.endswith("/train")])
    pruning.deletions.extend(_old_code(line, needs, record, freed))
    return pruning, record


def _old_code(
    line: Line, needs: Needs, record: Record, freed: list[Manifest]
) -> Iterator[Deletion]:
    """The copies that this line has let go of, if nothing else in the store needs them."""
    lapsed = holds(line.store, f"{HOLDS}{line.name}/")[1]
    codes = {each.recipe.get("code") for each in freed} | set(map(held_code, lapsed))
    stored = {
        code: found
        for code in codes - needs.codes
        if code and (found := list(line.store.objects.list(code_key(code))))
    }
    for code in sorted(unneeded(line, record, stored)):
        yield _deletion(code_key(code).removesuffix(".zip"), "code", stored[code])
    yield from (_deletion(hold.key, "leftover", [hold]) for hold in lapsed)


def _candidates(
    line: Line, inventory: Inventory, needs: Needs, record: Record
) -> Iterator[Manifest]:
    """The manifests that may have something to delete. Of most, the keys alone rule that out."""

    def may_shrink(manifest_id: str) -> bool:
        number, stage = place(manifest_id)
        paths = (key.removeprefix(f"{LINES}{manifest_id}/") for key in inventory.blobs[manifest_id])
        attempts, names = zip(*(path.split("/", 1) for path in paths), strict=True)
        unneeded = {
            "train": manifest_id not in needs.checkpoints,
            "collect": number not in needs.episodes,
            "datasets": manifest_id not in needs.datasets or manifest_id in record,
        }.get(stage, stage in ("outcomes", "prunes"))
        heavy = stage == "collect" or any(map(is_bulk, names))
        return len(set(attempts)) > 1 or (unneeded and heavy)

    ids = [
        each
        for each in inventory.blobs
        if each in inventory.manifests
        and may_shrink(each)
        and not inventory.is_stale_snapshot(each)
    ]
    for start in range(0, len(ids), 1000):
        # A running train step may have removed a snapshot since the listing.
        yield from line.store.sound(ids[start : start + 1000])


def _kind(manifest: Manifest) -> str | None:
    if manifest.id.startswith(f"{manifest.line}/datasets/"):
        return "dataset"
    return {"train": "checkpoint", "collect": "episodes"}.get(manifest.stage)


def _is_whole(manifest: Manifest, inventory: Inventory) -> bool:
    present = inventory.blobs[manifest.id]
    return all(blob_key(manifest.id, blob) in present for blob in manifest.blobs.values())


def _scratch(inventory: Inventory, registry: Registry, needs: Needs) -> Iterator[Deletion]:
    """What killed steps left, once no step can be using it."""
    long_ago = time.time() - _ABANDONED_SECONDS
    for manifest_id, blobs in inventory.blobs.items():
        committed = manifest_id in inventory.manifests
        if inventory.is_stale_snapshot(manifest_id):
            stale = _deletion(manifest_id, "leftover", blobs.values())
            # The manifest goes first, so that it never names a missing blob.
            keys = [manifest_key(manifest_id)] * committed + stale.keys
            yield Deletion(manifest_id, stale.kind, keys, stale.size)
        elif committed or _may_have_counted(manifest_id, inventory, registry, needs):
            continue
        elif all(info.modified < long_ago for info in blobs.values()):
            yield _deletion(manifest_id, "leftover", blobs.values())
    for info in inventory.heartbeats:
        name = info.key.removeprefix(LINES)
        if f"{name.rpartition('/')[0]}/train" in inventory.manifests:
            yield _deletion(name, "leftover", [info])


def _may_have_counted(
    manifest_id: str, inventory: Inventory, registry: Registry, needs: Needs
) -> bool:
    """Whether blobs without a manifest may be finished work, whose manifest has been lost."""
    number, stage = place(manifest_id)
    if number is None:
        # A dataset's list of files is written once its data is.
        whole = any(key.endswith("/files.json") for key in inventory.blobs[manifest_id])
        return whole or manifest_id in needs.datasets or manifest_id == registry.pruned
    later = (f"{manifest_id.rpartition('/')[0]}/{step}" for step in ("train", "evaluate"))
    return stage not in ("snapshot", "export") and (
        number <= registry.latest or not inventory.manifests.isdisjoint(later)
    )


def _old_runs(line: Line, inventory: Inventory) -> Iterator[Deletion]:
    """The records of this line's runs that failed, once nobody will retry them."""
    unreported = {info.key.rpartition("/")[2] for info in inventory.notes}
    stored = list(line.store.objects.list(RUNS))
    for info in stored:
        name = info.key.removesuffix(".json")
        old = info.modified < time.time() - RETRIED_WITHIN_SECONDS
        if old and name.count("/") == 1 and name.removeprefix(RUNS) not in unreported:
            with suppress(StoreError):  # It is nobody's that can be told, and stays.
                recipe = line.store.load(info.key, Document)[0].model_dump()["recipe"]
                if recipe["name"] == line.name:
                    times = [each for each in stored if each.key.startswith(f"{name}.times/")]
                    yield _deletion(name, "leftover", [*times, info])


def _deletion(manifest_id: str, kind: str, objects: Iterable[ObjectInfo]) -> Deletion:
    sizes = {info.key: info.size for info in objects}
    return Deletion(manifest_id, kind, list(sizes), sum(sizes.values()))


def _delete(line: Line, deletion: Deletion) -> None:
    for key in deletion.keys:
        line.store.objects.delete(key)
