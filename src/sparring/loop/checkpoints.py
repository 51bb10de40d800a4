"""Loading a stored checkpoint's policy parameters, without Orbax or the optimiser's state."""

from dataclasses import dataclass
from typing import Any

from sparring.arena.referees import Contestant
from sparring.methods.socket import method_class
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.store.code_imports import use_code
from sparring.store.line import resolve
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store
from sparring.store.upkeep.gone import require_checkpoint


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    recipe: Recipe
    params: Any

    @property
    def name(self) -> str:
        return f"{self.manifest.line}@{self.manifest.generation}"

    def contestant(self) -> Contestant:
        return Contestant(self.name, self.params, self.recipe)


def load_checkpoint(store: Store, manifest_id: str) -> Checkpoint:
    manifest = store.manifest(manifest_id)
    recipe = recipe_from_json(manifest.recipe)
    return Checkpoint(manifest, recipe, method_class(recipe).load_checkpoint(store, manifest))


def load_reference(store: Store, reference: str) -> Checkpoint:
    """For a tool, which then imports the code that the checkpoint was trained with."""
    line, generation = resolve(store, reference)
    require_checkpoint(line, generation)
    checkpoint = load_checkpoint(store, line.id(generation, "train"))
    if checkpoint.recipe.runs_in_process:
        use_code(checkpoint.recipe, store)
    return checkpoint
