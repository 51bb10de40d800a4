"""Where a checkpoint came from: its manifests followed back, across forks too."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from sparring.common.redaction import redact_all
from sparring.recipe.migrations import with_todays_keys
from sparring.recipe.private import shareable, shareable_changes
from sparring.store.data_files import trained_on
from sparring.store.generations import Row, as_they_stand, build_row
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.records.results import Episodes, Trained
from sparring.store.store import Store
from sparring.store.sweeps import whole_run_id
from sparring.store.upkeep.gone import pruned_ids

_STEP = {"id", "stage", "created", "seconds", "run_id", "code_version", "image"}


@dataclass(frozen=True)
class Lineage:
    checkpoints: list[dict[str, Any]]
    """The checkpoint, then its parent, and so on."""
    datasets: dict[str, dict[str, Any]]
    recipes: dict[str, dict[str, Any]]
    """By hash, with the texts of their private sections hidden."""
    missing: str | None
    """An ancestor whose line is not in this store, where the trail ends early."""


def trace(line: Line, generation: int, limit: int | None = None) -> Lineage:
    """With a `limit`, only that many checkpoints are followed and read."""
    store = line.store
    plans, missing = ancestry(store, line.manifest(generation, "plan"), limit)

    @cache
    def state(name: str) -> tuple[Registry, set[str]]:
        return Line(store, name).registry(), pruned_ids(Line(store, name))

    checkpoints = store.each(lambda plan: _describe(store, plan, *state(plan.line)), plans)
    used = {each for plan in plans for each in plan.result(Plan).datasets}
    used.update(each for checkpoint in checkpoints for each in checkpoint["held_out"])
    datasets = {
        manifest.id: _step(manifest)
        | {"summary": manifest.summary, "pruned": manifest.id in state(manifest.line)[1]}
        for manifest in store.manifests(sorted(used))
    }
    recipes = {plan.recipe_sha256: plan.recipe for plan in plans}
    recipes = {digest: shareable(with_todays_keys(recipe)) for digest, recipe in recipes.items()}
    return Lineage(redact_all(checkpoints), redact_all(datasets), redact_all(recipes), missing)


def ancestry(store: Store, plan: Manifest, limit: int | None) -> tuple[list[Manifest], str | None]:
    """The plan and those of its ancestors, and the parent at which the trail ends early."""
    plans = list(islice(forebears(store, plan), limit))
    return plans, None if len(plans) == limit else plans[-1].result(Plan).parent


def forebears(store: Store, plan: Manifest) -> Iterator[Manifest]:
    """The plan and then its ancestors', each read when it is asked for."""
    seen = set[str]()
    while plan.id not in seen:
        seen.add(plan.id)
        yield plan
        if not (parent := plan.result(Plan).parent):
            return
        plan_id = f"{parent.rpartition('/')[0]}/plan"
        if parent.startswith(f"{plan.line}/"):
            plan = store.manifest(plan_id)
        # The other line may have been deleted, and its name used again by a younger one.
        elif (found := store.find(plan_id)) and found.created <= plan.created:
            plan = found


def _describe(
    store: Store, manifest: Manifest, registry: Registry, pruned: set[str]
) -> dict[str, Any]:
    assert manifest.generation is not None
    line, number = Line(store, manifest.line), manifest.generation
    plan = manifest.result(Plan)
    shards = [store.manifest(each) for each in store.ids_under(line.id(number, "collect-"))]
    train, evaluation = line.manifest(number, "train"), line.find(number, "evaluate")
    # The newest decision stands in the registry before its manifest is written.
    read = line.find if number == registry.latest else line.manifest
    promotion = read(number, "promote")
    stored = promotion.result(Row) if promotion else build_row(line, registry.decision)
    [row] = as_they_stand([stored], registry)
    judged_by = evaluation.inputs if evaluation else plan.held_out
    steps = filter(None, [manifest, *shards, train, evaluation, promotion])
    return {
        "id": train.id,
        "reference": f"{line.name}@{number}",
        "line": line.name,
        "generation": number,
        "params_sha256": train.result(Trained).params_sha256,
        "pruned": train.id in pruned,
        "champion": registry.champion == number,
        "promoted": row.promoted,
        "state": row.state,
        "reason": row.reason,
        "verdict": evaluation.summary["verdict"] if evaluation else {},
        "scores": evaluation.summary["scores"] if evaluation else {},
        "world": row.world,
        "history": [
            event.model_dump()
            for event in registry.history
            if number == (event.champion if event.head is None else event.head)
            if event.action not in ("canary", "withdraw")
        ],
        "canary": (trial := registry.canaries().get(number)) and trial.model_dump(),
        "parent": plan.parent,
        "baseline": train.result(Trained).baseline,
        "imported": plan.imported,
        "code": manifest.recipe.get("code"),
        "collector": plan.collector,
        "episodes": sum(shard.result(Episodes).episodes for shard in shards),
        "replay": plan.replay,
        "datasets": trained_on(manifest, train),
        "held_out": [each for each in judged_by if each.startswith(f"{line.name}/datasets/")],
        "inputs": train.inputs,
        "recipe_sha256": manifest.recipe_sha256,
        "seed": manifest.seed,
        "changed": shareable_changes(plan.changed),
        "steps": [_step(step) for step in steps],
    }


def _step(manifest: Manifest) -> dict[str, Any]:
    return manifest.model_dump(include=_STEP) | {"run_id": whole_run_id(manifest.run_id)}
