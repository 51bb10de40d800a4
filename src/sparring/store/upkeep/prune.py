"""Deleting bulk data that a line no longer needs. Manifests stay, so lineage stays whole.

What goes is first written down, and the registry is pointed at that record by compare-and-swap.
So a promotion either comes first and saves its checkpoint, or sees that it is gone; and the next
prune finishes an interrupted one.
"""

import gzip
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from sparring.errors import ConflictError, InputError
from sparring.store.line import Line
from sparring.store.objects import ObjectInfo
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.registry import Registry
from sparring.store.store import LINES, blob_key, manifest_key
from sparring.store.upkeep.inventory import Inventory, take_inventory
from sparring.store.upkeep.retention import find_needs
from sparring.version import code_version

DEFAULT_KEEP = 10

_RECORD = "pruned.json.gz"
_ABANDONED_SECONDS = 7 * 24 * 3600
_TRIES = 5
_PARALLEL = 16

Record = dict[str, list[str]]
"""The names of the blobs that have been pruned so far, by manifest id."""


@dataclass(frozen=True)
class Deletion:
    id: str
    kind: str
    """`checkpoint`, `episodes`, `dataset`, `report` or `leftover`."""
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


def read_record(line: Line, registry: Registry | None) -> Record:
    if registry is None or registry.pruned is None:
        return {}
    data = line.store.read(line.store.manifest(registry.pruned), _RECORD)
    record: Record = json.loads(gzip.decompress(data))
    return record


def pruned_ids(line: Line) -> set[str]:
    """The manifests whose bulk blobs are gone. Three reads, however old the line is."""
    return set(read_record(line, line.find_registry()))


def require_checkpoint(line: Line, generation: int) -> None:
    """Refuses a reference that a user gave, if its checkpoint has been pruned."""
    if line.id(generation, "train") in pruned_ids(line):
        raise InputError(
            f"The checkpoint of {line.name}@{generation} was pruned. `sparring prune {line.name}` "
            "lists those that are kept, and deletes nothing."
        )


def default_keep(line: Line) -> int:
    recipe = line.manifest(line.registry().latest, "plan").recipe
    return recipe.get("retention", {}).get("keep_generations") or DEFAULT_KEEP


def prune(line: Line, keep: int, provenance: Provenance | None = None, *, apply: bool) -> Pruning:
    """Finds what the line can do without, beyond its `keep` newest generations, and may delete it.

    Without a `provenance`, the record is that of a person's command.
    """
    for _ in range(_TRIES):
        registry = line.registry()
        before = read_record(line, registry)
        pruning, record = _plan(line, registry, before, keep)
        if not apply:
            return pruning
        summary = {"keep": keep, "manifests": len(pruning.deletions), "bytes": pruning.size}
        if record == before or _publish(line, registry, record, summary, provenance):
            with ThreadPoolExecutor(_PARALLEL) as pool:
                list(pool.map(lambda deletion: _delete(line, deletion), pruning.deletions))
            return pruning
    raise ConflictError(f"'{line.name}' keeps changing, so nothing was pruned. Try again later.")


def _plan(line: Line, registry: Registry, before: Record, keep: int) -> tuple[Pruning, Record]:
    inventory = take_inventory(line)
    needs = find_needs(line, registry, inventory, keep)
    kept = {each: why for each, why in needs.checkpoints.items() if each in inventory.manifests}
    pruning, record = Pruning(dict(sorted(kept.items()))), dict(before)

    def delete(manifest: Manifest, kind: str, names: list[str]) -> None:
        present = inventory.blobs[manifest.id]
        keys = [blob_key(manifest.id, manifest.blobs[name]) for name in names]
        if found := [present[key] for key in keys if key in present]:
            record[manifest.id] = names
            pruning.deletions.append(_deletion(manifest.id, kind, found))

    reports, records = [], []
    for manifest in _holding_blobs(line, inventory):
        if lost := list(inventory.unclaimed(manifest)):
            pruning.deletions.append(_deletion(manifest.id, "leftover", lost))
        if manifest.id.startswith(f"{line.name}/outcomes/"):
            reports.append(manifest)
        elif manifest.stage == "prune" and manifest.id != registry.pruned:
            records.append(manifest)
        elif (kind := _kind(manifest)) and not needs.include(manifest):
            delete(manifest, kind, _bulk(manifest))
        elif kind == "dataset" and _is_whole(manifest, inventory):
            # A prune was interrupted before it reached this dataset, and a run took it up again.
            record.pop(manifest.id, None)
    for manifest in sorted(reports, key=lambda each: each.id)[:-keep]:
        delete(manifest, "report", _bulk(manifest))
    # Each record repeats the ones before. Tidying them is not worth a new record by itself.
    for manifest in records:
        if record != before or manifest.id in before:
            delete(manifest, "leftover", [_RECORD])
    pruning.deletions.extend(_scratch(inventory))
    return pruning, record


def _holding_blobs(line: Line, inventory: Inventory) -> Iterator[Manifest]:
    ids = [
        each
        for each in inventory.blobs
        if each in inventory.manifests and not inventory.is_stale_snapshot(each)
    ]
    with ThreadPoolExecutor(_PARALLEL) as pool:
        for start in range(0, len(ids), 1000):
            # A running train step may have removed a snapshot since the listing.
            yield from filter(None, pool.map(line.store.find, ids[start : start + 1000]))


def _kind(manifest: Manifest) -> str | None:
    if manifest.id.startswith(f"{manifest.line}/datasets/"):
        return "dataset"
    return {"train": "checkpoint", "collect": "episodes"}.get(manifest.stage)


def _bulk(manifest: Manifest) -> list[str]:
    """All but the metrics and lists of files that lie beside the bulk, as JSON."""
    if manifest.stage == "collect":
        return list(manifest.blobs)
    return [
        name for name in manifest.blobs if "/" in name or not name.endswith((".json", ".jsonl"))
    ]


def _is_whole(manifest: Manifest, inventory: Inventory) -> bool:
    present = inventory.blobs[manifest.id]
    return all(blob_key(manifest.id, blob) in present for blob in manifest.blobs.values())


def _scratch(inventory: Inventory) -> Iterator[Deletion]:
    """What killed steps left, once no step can be using it."""
    long_ago = time.time() - _ABANDONED_SECONDS
    for manifest_id, blobs in inventory.blobs.items():
        committed = manifest_id in inventory.manifests
        if inventory.is_stale_snapshot(manifest_id):
            stale = _deletion(manifest_id, "leftover", blobs.values())
            # The manifest goes first, so that it never names a missing blob.
            keys = [manifest_key(manifest_id)] * committed + stale.keys
            yield Deletion(manifest_id, stale.kind, keys, stale.size)
        elif not committed and all(info.modified < long_ago for info in blobs.values()):
            yield _deletion(manifest_id, "leftover", blobs.values())
    for info in inventory.heartbeats:
        name = info.key.removeprefix(LINES)
        if f"{name.rpartition('/')[0]}/train" in inventory.manifests:
            yield _deletion(name, "leftover", [info])


def _deletion(manifest_id: str, kind: str, objects: Iterable[ObjectInfo]) -> Deletion:
    sizes = {info.key: info.size for info in objects}
    return Deletion(manifest_id, kind, list(sizes), sum(sizes.values()))


def _delete(line: Line, deletion: Deletion) -> None:
    for key in deletion.keys:
        line.store.objects.delete(key)


def _publish(
    line: Line,
    registry: Registry,
    record: Record,
    summary: dict[str, int],
    provenance: Provenance | None,
) -> bool:
    """Makes the record count, unless the registry has changed since the plan was made."""
    name = f"{registry.revision:06d}-{uuid.uuid4().hex[:8]}"
    attempt = line.store.attempt(f"{line.name}/prunes/{name}")
    attempt.write(_RECORD, gzip.compress(json.dumps(record, sort_keys=True).encode()))
    inputs = [registry.pruned] if registry.pruned else []
    manifest = attempt.commit(
        provenance or _by_hand(line, registry), "prune", None, inputs, summary
    )
    update = {"pruned": manifest.id}
    after = line.update(lambda now: now.model_copy(update=update) if now == registry else now)
    if after.pruned != manifest.id:
        line.store.remove(manifest)
    return after.pruned == manifest.id


def _by_hand(line: Line, registry: Registry) -> Provenance:
    plan = line.manifest(registry.latest, "plan")
    return Provenance(
        recipe=plan.recipe,
        recipe_sha256=plan.recipe_sha256,
        seed=plan.seed,
        code_version=code_version(),
        image=os.environ.get("SPARRING_IMAGE"),
        run_id="manual",
    )
