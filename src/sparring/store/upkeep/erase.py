"""The deletions of `forget`. Each can be repeated, and a manifest goes before its blobs."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from sparring.store.data_files import INDEX
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.records.manifests import Manifest
from sparring.store.records.registry import Registry
from sparring.store.store import DAMAGED, LINES, RUNS, blob_key, manifest_key
from sparring.store.upkeep.gone import Record, bulk
from sparring.store.upkeep.inventory import take_inventory
from sparring.store.upkeep.rebuild import STAGES, place

_COUNTS = ("reader", "episodes", "steps", "files", "skipped")
_NEVER = "9999-01-01T00:00:00+00:00"
_NO_CAUSE = "its cause was erased by `sparring forget`"


def blobs_of(line: Line, manifest_id: str, *, but: str) -> list[str]:
    """The keys of what any attempt has left."""
    keys = (info.key for info in line.store.objects.list(f"{LINES}{manifest_id}/"))
    return [key for key in keys if key.split("/", 5)[-1] != but]


def doomed_blobs(
    line: Line, registry: Registry, generations: list[int], datasets: list[str]
) -> Record:
    """Of the manifests that stay: the data, what has learned from it, and what may quote it."""
    store, since, doomed = line.store, _since(line, datasets), Record()
    stored = sorted(take_inventory(line).manifests)
    ids = [each for each in stored if (place(each)[0] or 0) <= registry.latest]
    steps = store.sound([each for each in ids if place(each)[1] in ("plan", "evaluate")])
    # A referee may show held-out rows, and generation 0 is judged along with generation 1.
    judged = {each.generation for each in steps if not set(datasets).isdisjoint(each.inputs)}
    judged |= {*generations, *([0] if 1 in judged else [])}

    def is_touched(manifest_id: str) -> bool:
        number, stage = place(manifest_id)
        if stage in ("train", "collect"):
            return number in generations
        return number in judged if stage == "evaluate" else stage == "outcomes"

    for manifest in store.sound([*datasets, *filter(is_touched, ids)]):
        if manifest.stage == "train":
            doomed[manifest.id] = bulk(manifest)
        elif manifest.stage != "report" or manifest.created >= since:
            doomed[manifest.id] = sorted(manifest.blobs.keys() - {INDEX})
    return {each: names for each, names in doomed.items() if names or "/collect-" in each}


def withdrawn(line: Line, doomed: Record, generations: list[int], datasets: list[str]) -> None:
    store, since, inventory = line.store, _since(line, datasets), take_inventory(line)

    def is_scratch(manifest_id: str) -> bool:
        number, stage = place(manifest_id)
        if manifest_id not in inventory.manifests:  # A killed ingest has listed no files.
            return stage in ("datasets", "outcomes", "failures") or number in generations
        return number in generations and stage in ("export", "snapshot")

    scratch = set(filter(is_scratch, {*inventory.manifests, *inventory.blobs}))
    failures = [each for each in inventory.manifests if place(each)[1] == "failures"]
    scratch.update(each.id for each in store.sound(failures) if each.created >= since)
    keys = [key for each in scratch for key in inventory.blobs.get(each, ())]
    for manifest in store.sound(sorted(doomed)):
        kept = manifest.blobs.keys() - doomed[manifest.id]
        spared = {blob_key(manifest.id, manifest.blobs[name]) for name in kept}
        keys += inventory.blobs.get(manifest.id, {}).keys() - spared
    _delete(line, map(manifest_key, scratch))
    _delete(line, keys)
    for dataset in store.manifests(datasets):
        counts = {key: dataset.summary[key] for key in _COUNTS if key in dataset.summary}
        _rewrite(line, dataset, counts | {"first_skipped": []})
    for outcome in store.sound(store.ids_under(f"{line.name}/outcomes/")):
        if outcome.created >= since and "cause" in outcome.summary:
            _rewrite(line, outcome, outcome.summary | {"cause": _NO_CAUSE})
    aside, then = store.objects.list(f"{DAMAGED}{line.name}/"), datetime.fromisoformat(since)
    _delete(line, [info.key for info in aside if info.modified >= then.timestamp()])
    _end_runs(line, datasets)


def unfinished(line: Line, number: int) -> None:
    """The plan goes last, since it shows what the rest was made from."""
    for stage in (*reversed(STAGES[1:]), "export", STAGES[0]):
        keys = _keys(line, LINES + line.id(number, stage))
        _delete(line, [key for key in keys if key.count("/") == 3])
        _delete(line, [key for key in keys if key.count("/") > 3])


def whole_line(line: Line) -> None:
    """All but the orders and the leases. The first plan goes last, since it identifies the line."""
    own, first = f"{LINES}{line.name}/", manifest_key(line.id(0, "plan"))
    _end_runs(line, None)
    _delete(line, [line.copy_key, line.registry_key])
    inventory = take_inventory(line)
    keys = [
        *map(manifest_key, inventory.manifests),
        *(key for blobs in inventory.blobs.values() for key in blobs),
        *(info.key for info in (*inventory.notes, *inventory.heartbeats)),
        *_keys(line, f"{DAMAGED}{line.name}/"),
    ]
    spared = (f"{own}forgets/", f"{own}running/", first)
    _delete(line, [key for key in keys if not key.startswith(spared)])
    _delete(line, [first])


def _since(line: Line, datasets: list[str]) -> str:
    """When the line first had the files. Those of an ancestor in another line it never had."""
    return min((each.created for each in line.store.manifests(datasets)), default=_NEVER)


def _rewrite(line: Line, manifest: Manifest, summary: dict[str, Any]) -> None:
    """This is the only way in which a manifest ever changes."""
    if summary != manifest.summary:
        changed = manifest.model_copy(update={"summary": summary})
        line.store.objects.put(manifest_key(manifest.id), seal(changed))


def _end_runs(line: Line, datasets: Collection[str] | None) -> None:
    """A run that was stopped with these datasets, or with any, must not be retried."""
    for key in [info.key for info in line.store.objects.list(RUNS)]:
        if key.count("/") == 1 and (record := line.store.load_sound(key, Document)):
            run = record.model_dump()
            named = {*run["datasets"], *run.get("held_out", ())}
            reads = datasets is None or not named.isdisjoint(datasets)
            if run["recipe"]["name"] == line.name and reads:
                _delete(line, [key])


def _keys(line: Line, prefix: str) -> list[str]:
    objects = line.store.objects
    return [info.key for info in (*objects.list(prefix), *objects.unfinished(prefix))]


def _delete(line: Line, keys: Iterable[str]) -> None:
    line.store.each(line.store.objects.delete, keys)
