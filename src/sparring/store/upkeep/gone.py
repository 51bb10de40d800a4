"""The record of the blobs that a line no longer has, since they were pruned or lost."""

import gzip
import json
import os
import uuid

from sparring.common.errors import InputError
from sparring.common.version import code_version
from sparring.store.folders import LAYOUT
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.registry import Registry
from sparring.store.store import blob_key
from sparring.store.upkeep.inventory import take_inventory

RECORD_BLOB = "pruned.json.gz"
PARAMS_BLOB = "params.safetensors"
CODE = "code"
"""The name that the record gives, under its key, to a stored copy of the user's code."""

Record = dict[str, list[str]]
"""The names of the blobs that are gone, by manifest id."""


def read_record(line: Line, registry: Registry | None) -> Record:
    if registry is None or registry.pruned is None:
        return {}
    data = line.store.read(line.store.manifest(registry.pruned), RECORD_BLOB)
    record: Record = json.loads(gzip.decompress(data))
    return record


def infer_record(line: Line) -> Record:
    """What a lost record must have said: the manifests that have none of their bulk left."""
    inventory, record = take_inventory(line), {}
    for manifest in line.store.sound(sorted(inventory.manifests)):
        present, names = inventory.blobs.get(manifest.id, {}), bulk(manifest)
        left = any(blob_key(manifest.id, manifest.blobs[name]) in present for name in names)
        if manifest.stage != "evaluate" and not left and (names or manifest.stage == "collect"):
            record[manifest.id] = names
    return record


def gone(line: Line) -> Record:
    """Three reads, however old the line is, unless the record is damaged."""
    registry = line.find_registry()
    with line.store.skip_damaged():
        return read_record(line, registry)
    return infer_record(line)


def pruned_ids(line: Line) -> set[str]:
    """The manifests that lack some of their bulk."""
    return {
        each
        for each, names in gone(line).items()
        if "/collect-" in each or any(map(is_bulk, names))
    }


def is_bulk(name: str) -> bool:
    """All but the metrics and lists of files that lie beside the bulk, as JSON."""
    return "/" in name or name == LAYOUT or not name.endswith((".json", ".jsonl"))


def bulk(manifest: Manifest) -> list[str]:
    return [name for name in manifest.blobs if manifest.stage == "collect" or is_bulk(name)]


def has_checkpoint(record: Record, manifest_id: str, *, to_train: bool) -> bool:
    """Serving needs the weights alone; training needs the optimiser's state as well."""
    spare = ("profile/",) if to_train else ("profile/", "state/")
    return not any(is_bulk(n) and not n.startswith(spare) for n in record.get(manifest_id, ()))


def require_checkpoint(line: Line, generation: int, *, to_train: bool = False) -> None:
    """Refuses a reference that a user gave, if its checkpoint is gone."""
    if (registry := line.find_registry()) and generation in registry.withdrawn():
        raise InputError(
            f"{line.name}@{generation} was withdrawn, since it had learned from a file that the "
            f"line has forgotten. See: sparring history {line.name}"
        )
    if not has_checkpoint(gone(line), line.id(generation, "train"), to_train=to_train):
        raise InputError(
            f"The checkpoint of {line.name}@{generation} was pruned or lost. `sparring prune "
            f"{line.name}` lists those that are kept, and deletes nothing."
        )


def publish(
    line: Line,
    registry: Registry,
    record: Record,
    summary: dict[str, int],
    provenance: Provenance | None = None,
) -> bool:
    """Makes a record count, unless the registry has changed since it was read."""
    name = f"{registry.revision:06d}-{uuid.uuid4().hex[:8]}"
    attempt = line.store.attempt(f"{line.name}/prunes/{name}")
    attempt.write(RECORD_BLOB, gzip.compress(json.dumps(record, sort_keys=True).encode()))
    inputs = [registry.pruned] if registry.pruned else []
    origin = provenance or by_hand(line.newest_manifest(registry.latest))
    manifest = attempt.commit(origin, "prune", None, inputs, summary)
    update = {"pruned": manifest.id}
    after = line.update(lambda now: now.model_copy(update=update) if now == registry else now)
    if after.pruned != manifest.id:
        line.store.remove(manifest)
    return after.pruned == manifest.id


def by_hand(like: Manifest) -> Provenance:
    return Provenance(
        recipe=like.recipe,
        recipe_sha256=like.recipe_sha256,
        seed=like.seed,
        code_version=code_version(),
        image=os.environ.get("SPARRING_IMAGE"),
        run_id="manual",
    )
