"""Making the user's stored code importable."""

import tempfile
from pathlib import Path
from typing import Any

from sparring.recipe.code import is_stored
from sparring.recipe.imports import Code, code_in
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.store.code import unpack_code
from sparring.store.store import Store


def fetch_code(store: Store, name: str) -> Code:
    """Unpacks a stored copy into the user's cache, unless it is there."""
    code = code_in(name)
    if is_stored(name) and not code.folder.exists():
        code.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=code.folder.parent) as scratch:
            unpack_code(store, name, Path(scratch, "code"))
            try:
                Path(scratch, "code").rename(code.folder)
            except OSError:
                if not code.folder.exists():  # Otherwise another step has unpacked it meanwhile.
                    raise
    return code


def use_code(recipe: Recipe, store: Store | None = None) -> None:
    """Lets this process import the recipe's code from now on. A folder needs no store."""
    if recipe.code and store:
        fetch_code(store, recipe.code).keep_imported()
    elif recipe.code and not is_stored(recipe.code):
        code_in(recipe.code).keep_imported()


def stored_recipe(store: Store | str, data: dict[str, Any]) -> Recipe:
    """`recipe_from_json`, for a recipe whose method may be a class in its stored code."""
    if ":" in str(data.get("method")) and data.get("code"):
        fetch_code(Store.open(store) if isinstance(store, str) else store, data["code"])
    return recipe_from_json(data)
