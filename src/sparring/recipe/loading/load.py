"""From a file, a built-in name or stored JSON, with overrides, to a validated recipe."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from sparring.common.errors import InputError
from sparring.recipe.loading import files
from sparring.recipe.loading.code import with_code
from sparring.recipe.loading.field_types import FieldType
from sparring.recipe.loading.methods import recipe_class
from sparring.recipe.loading.nodes import STORED, Node, Origin
from sparring.recipe.loading.overrides import assignment, parse_override
from sparring.recipe.loading.stored import as_stored
from sparring.recipe.loading.sweeps import require_sound_settings
from sparring.recipe.loading.validation import show, validate
from sparring.recipe.migrations import FORMER_KEYS, earlier_values, with_todays_keys
from sparring.recipe.schema import Recipe


def load_recipe(
    source: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    smoke: bool = False,
    profile: str | Node | None = None,
) -> Recipe:
    """Loads a YAML file, a built-in recipe or a dictionary, with `dotted.key=value` overrides.

    `smoke` shrinks it to one tiny generation of the line `NAME-smoke`. `profile` is a file of
    cluster settings that takes the place of `cluster.profile`.
    """
    found = source if isinstance(source, Mapping) else files.find_recipe(source)
    name, home = files.DICTIONARY, Path()
    if isinstance(found, Path):
        name, home = str(found), found.parent
    model, written, changes = _prepare(files.read_layers(found), overrides, Path.cwd(), name, home)
    root = with_code(files.with_profile(written.merged(*changes), profile), home)
    recipe = validate(model, root, name)
    if swept := root.find("sweep", "settings"):
        require_sound_settings(recipe, swept.where, with_settings)
    if not smoke:
        return recipe
    field = FieldType.of(model, written=root)
    shrunk = [
        assignment(key, value, field, Origin("--smoke"))
        for key, value in recipe.smoke_overrides().items()
    ]
    resolved = Node.of(recipe.model_dump(mode="json"), Origin(name)).merged(root)
    again = [change.without("name") for change in changes]
    return validate(model, resolved.merged(*shrunk, *again), name)


def recipe_from_json(data: dict[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """The recipe whose `to_json()` was stored or sent, by any release. Reads no file."""
    if not isinstance(data, dict):
        shown = show(Node.of(data, STORED))
        raise InputError(f"A recipe must be a mapping of settings, not {shown}.")
    return _stored(data, overrides) if overrides else _stored_once(json.dumps(data))


def with_settings(recipe: Recipe, settings: Mapping[str, Any], **more: Any) -> Recipe:
    """A sweep's recipe as that of an ordinary line. `more` replaces whole top-level keys."""
    overrides = [f"{key}={json.dumps(v, ensure_ascii=False)}" for key, v in settings.items()]
    return recipe_from_json(recipe.to_json() | {"sweep": None} | more, overrides)


@lru_cache(32)
def _stored_once(text: str) -> Recipe:
    """Each step reads the same recipe in several manifests."""
    return _stored(json.loads(text), ())


def _stored(data: dict[str, Any], overrides: Sequence[str]) -> Recipe:
    source, stored = STORED.name, Node.of(with_todays_keys(data), STORED)
    model, stored, changes = _prepare([stored], overrides, None, source)
    stored = Node.of(earlier_values(model, data), STORED).merged(stored)
    try:
        return validate(model, stored.merged(*changes), source)
    except InputError:
        if any(change.find("method") for change in changes):
            raise
        return as_stored(model, stored, changes, source)


def _prepare(
    layers: Sequence[Node],
    overrides: Sequence[str],
    folder: Path | None,
    source: str,
    home: Path | None = None,
) -> tuple[type[Recipe], Node, list[Node]]:
    """The method's recipe class, and the merged layers and the overrides as it reads them.

    Paths in overrides start from `folder`. `home` is the folder of the recipe's file.
    """
    if isinstance(overrides, str):
        raise InputError(f"Overrides are a list of KEY=VALUE texts: write [{overrides!r}].")
    root = Node.merged(*layers)
    switches = [text for text in overrides if text.startswith(("method=", "code="))]
    parsed = [parse_override(text, FieldType.of(Recipe), folder) for text in switches]
    model = recipe_class(root.merged(*map(files.with_absolute_paths, parsed)), source, home)
    changes: list[Node] = []
    # Twice, since one override (`env.name`) may decide the type of another.
    for _ in range(2):
        field = FieldType.of(model, written=root.merged(*changes))
        changes = [parse_override(text, field, folder) for text in overrides]
    _refuse_former_keys(root.merged(*changes))
    return model, root, [files.with_absolute_paths(change) for change in changes]


def _refuse_former_keys(root: Node) -> None:
    for former, name in FORMER_KEYS.get(root.value["method"].value, {}).items():
        if node := root.find(*former.split(".")):
            today = former.removesuffix(former.rpartition(".")[2]) + name
            raise InputError(f"{node.where}: {former} is now called {today}. Rename it.")
