"""`sparring reproduce`: a generation trained again from its plan. The store is only read."""

import json
from dataclasses import replace
from typing import Any

from sparring.common.errors import InputError, SparringError
from sparring.experience.base import SEGMENT, Experience
from sparring.loop.generation import Generation
from sparring.loop.log_source import days_gone
from sparring.loop.machine import MACHINE_BLOB
from sparring.loop.stages.collect import collect
from sparring.loop.stages.train import commit_checkpoint, train_here
from sparring.methods.socket import open_method
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import OPERATIONAL, Recipe
from sparring.store.folders import FILES
from sparring.store.line import Line, resolve
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained
from sparring.store.store import Store, manifest_key
from sparring.store.upkeep.gone import gone, has_checkpoint, pruned_ids, require_checkpoint
from sparring.store.upkeep.rehearsal import Rehearsal


def reproduce(store: Store, reference: str) -> dict[str, Any]:
    """`differences` has what is known to differ between the two trainings, by its kind."""
    line, number = resolve(store, reference)
    stored, name = line.manifest(number, "train"), f"{line.name}@{number}"
    scratch = Store(Rehearsal(store.objects))
    work = Generation(Line(scratch, line.name), number, "reproduce")
    _require_ingredients(work, stored, name)
    for step in ("train", "collect-", "snapshot-"):
        for manifest_id in store.ids_under(work.id(step)):
            scratch.objects.delete(manifest_key(manifest_id))
    # Without its trackers and webhook, so that nothing outside hears of it.
    settings = {key: v for key, v in work.recipe.to_json().items() if key not in OPERATIONAL}
    work.recipe = recipe_from_json(settings)
    again = _train_from_what_is_left(work, stored, name)
    identical = _is_same(again, stored)
    files = changed_keys(_hashes(stored, FILES), _hashes(again, FILES))
    return {
        "reference": name,
        "identical": identical,
        "params_sha256": stored.result(Trained).params_sha256,
        "reproduced_sha256": again.result(Trained).params_sha256,
        "files": sorted(files),
        "differences": _differences(store, stored, scratch, again),
        "needs_gpu_deterministic": not identical and _sums_in_any_order(work.recipe),
    }


def _sums_in_any_order(recipe: Recipe) -> bool:
    if recipe.gpu_deterministic or not recipe.runs_in_process:
        return False
    import jax

    return jax.default_backend() == "gpu"


def _require_ingredients(work: Generation, stored: Manifest, name: str) -> None:
    plan = work.plan
    if plan.imported or "abandoned" in stored.summary or (work.number == 0 and plan.parent):
        how = "imported" if plan.imported else "abandoned" if work.number else "forked"
        raise InputError(f"{name} was {how}, so it has no training to repeat.")
    if work.number in work.line.registry().withdrawn():
        require_checkpoint(work.line, work.number)
    record, pruned = gone(work.line), pruned_ids(work.line)
    split = [each for each in plan.held_out if "/datasets/held-" in each]
    lost = [each for each in (*plan.datasets, *split) if each in pruned]
    for each in filter(None, [plan.parent, plan.collector]):
        lost += [each] * (not has_checkpoint(record, each, to_train=each == plan.parent))
    if lost:
        raise InputError(
            f"{name} was trained from {lost[0]}, which is pruned or lost. Raise "
            "retention.keep_generations to reproduce older generations."
        )


def _train_from_what_is_left(work: Generation, stored: Manifest, name: str) -> Manifest:
    """A line's oldest days of decisions expire every night, and training may not have read them."""
    if not (days := days_gone(work.line, work.plan.datasets)):
        return _train(work, stored)
    refusal = InputError(
        f"{name} was trained from decisions that are deleted or lost, up to {days[-1]}. Raise "
        "production.retention to reproduce older generations."
    )
    try:
        again = _train(work, stored)
    except SparringError as error:
        raise refusal from error
    if not _is_same(again, stored):
        raise refusal
    return again


def _is_same(one: Manifest, other: Manifest) -> bool:
    return one.result(Trained).params_sha256 == other.result(Trained).params_sha256


def _train(work: Generation, stored: Manifest) -> Manifest:
    """In this one process, even if the plan has several hosts."""
    store, pruned = work.store, pruned_ids(work.line)
    datasets, held_out = map(store.manifests, (work.plan.datasets, work.plan.held_out))
    experience = Experience(store, datasets, [], work.number, held_out)
    if work.number == 0:
        out, method = work.attempt("train"), open_method(work.recipe, store)
        written = method.create_checkpoint(experience, work.seed("initial"), out)
        return commit_checkpoint(work, out, written, work.plan.datasets)
    own = {shard.id for shard in collect(work)}
    read = [each for each in stored.inputs if "/collect-" in each and each != work.id(SEGMENT)]
    left = [each for each in read if each in own or each not in pruned]
    work.experience = replace(experience, episodes=store.manifests(left))
    train_here(work)
    return work.manifest("train")


def _differences(
    store: Store, stored: Manifest, scratch: Store, again: Manifest
) -> dict[str, dict[str, list[Any]]]:
    """`[then, now]` by name."""
    found = {kind: dict[str, list[Any]]() for kind in ("code", "data", "libraries", "device")}
    if stored.code_version != again.code_version:
        found["code"]["sparring"] = [stored.code_version, again.code_version]
    for shard in (each for each in stored.inputs if "/collect-" in each):
        if shard not in again.inputs:
            found["data"][shard] = ["read", "pruned"]
        elif _hashes(store.manifest(shard)) != _hashes(scratch.manifest(shard)):
            found["data"][shard] = ["collected", "collected otherwise"]
    now = json.loads(scratch.read(again, MACHINE_BLOB))
    if MACHINE_BLOB in stored.blobs:
        for kind, then in json.loads(store.read(stored, MACHINE_BLOB)).items():
            found[kind] = changed_keys(then, now[kind])
    else:
        found["libraries"]["all"] = found["device"]["all"] = ["not recorded", "this machine's"]
    if stored.image != again.image:
        found["libraries"]["image"] = [stored.image, again.image]
    if resumed_at := stored.summary.get("resumed_at"):
        found["device"]["resumed at update"] = [resumed_at, None]
    return {kind: changes for kind, changes in found.items() if changes}


def _hashes(manifest: Manifest, prefix: str = "") -> dict[str, str]:
    blobs = manifest.blobs.items()
    return {name.removeprefix(prefix): b.sha256 for name, b in blobs if name.startswith(prefix)}
