"""The `production` settings in force: those of the newest run, even if it added no generation."""

from typing import Any

from sparring.recipe.schema import PRIVATE, Recipe
from sparring.recipe.sections.production import Production
from sparring.store.code_imports import stored_recipe
from sparring.store.decisions.rows import log_key
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.records.registry import Registry

_NAME = "settings"


class _InForce(Document):
    recipe: dict[str, Any]


def put_in_force(line: Line, recipe: Recipe, registry: Registry | None) -> None:
    """A line that never had the section stores nothing."""
    earlier = None
    with line.store.skip_damaged():
        earlier = registry and _newest(line, registry).get("production")
    if recipe.production or earlier:
        kept = _InForce(recipe=recipe.model_dump(mode="json", exclude=set(PRIVATE)))
        line.store.objects.put(log_key(line, _NAME), seal(kept))


def production_of(line: Line, registry: Registry) -> Production | None:
    recipe = _newest(line, registry)
    return stored_recipe(line.store, recipe).production if recipe.get("production") else None


def is_served(line: Line, registry: Registry, generation: int) -> bool:
    """Untrained weights are served only if their decisions are all that the line can learn from."""
    if not line.is_untrained(generation):
        return True
    recipe = _newest(line, registry)
    return bool(recipe.get("production")) and stored_recipe(line.store, recipe).needs_traffic


def _newest(line: Line, registry: Registry) -> dict[str, Any]:
    found = line.store.load_sound(log_key(line, _NAME), _InForce)
    return found.recipe if found else line.newest_manifest(registry.latest).recipe
