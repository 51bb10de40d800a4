"""Importing the user's code, from its folder or from a stored copy."""

import importlib
import sys
import tempfile
from functools import cache
from pathlib import Path

from sparring.recipe.code import STORED, is_stored
from sparring.recipe.schema import Recipe
from sparring.store.code import unpack_code
from sparring.store.store import Store
from sparring.user_cache import cache_folder

_on_path: list[str] = []


def use_code(recipe: Recipe, store: Store | None = None) -> None:
    """Makes the recipe's code importable, in place of any that an earlier call put on the path.

    Code that is still a folder needs no store.
    """
    if (folder := recipe.code) is None:
        return
    if is_stored(folder):
        if store is None:
            return
        folder = str(_cached_copy(store, folder))
    if _on_path == [folder] and folder in sys.path:
        return
    for earlier in _on_path:
        if earlier in sys.path:
            sys.path.remove(earlier)
        _forget_modules(Path(earlier))
    _on_path[:] = [folder]
    sys.path.insert(0, folder)
    importlib.invalidate_caches()


def _forget_modules(folder: Path) -> None:
    """Those that the folder supplies by their name. A virtual environment may lie in it too."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        top = str(folder / name.partition(".")[0])
        if file.startswith((f"{top}.", f"{top}/")):
            del sys.modules[name]


def _cached_copy(store: Store, code: str) -> Path:
    folder = _cache() / code.removeprefix(STORED)
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unpack_code(store, code, Path(scratch, "code"))
            try:
                Path(scratch, "code").rename(folder)
            except OSError:
                if not folder.exists():  # Else another step was first.
                    raise
    return folder


@cache
def _cache() -> Path:
    return cache_folder("code")
