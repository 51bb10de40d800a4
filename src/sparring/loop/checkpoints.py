"""Loading a stored checkpoint's policy parameters, without Orbax or the optimiser's state."""

from dataclasses import dataclass

from sparring.arena.referees import Contestant
from sparring.learner.state import Tree
from sparring.learner.weights import PARAMS_BLOB, load_params
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.store.line import resolve
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store
from sparring.store.upkeep.gone import require_checkpoint


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    recipe: Recipe
    params: Tree

    @property
    def name(self) -> str:
        return f"{self.manifest.line}@{self.manifest.generation}"

    def contestant(self) -> Contestant:
        return Contestant(self.name, self.params, self.recipe)


def load_checkpoint(store: Store, manifest_id: str) -> Checkpoint:
    manifest = store.manifest(manifest_id)
    params = load_params(store.read(manifest, PARAMS_BLOB))
    return Checkpoint(manifest, recipe_from_json(manifest.recipe), params)


def load_reference(store: Store, reference: str) -> Checkpoint:
    line, generation = resolve(store, reference)
    require_checkpoint(line, generation)
    return load_checkpoint(store, line.id(generation, "train"))
