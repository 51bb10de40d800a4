"""Continuous reinforcement-learning training on Kubeflow Pipelines.

This module is for programs that use Sparring, and `sparring.api` for those that extend it. Each
function imports what it needs when it is called.
"""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sparring.common.errors import InputError, SparringError

if TYPE_CHECKING:
    from sparring.recipe.schema import Recipe
    from sparring.reporting.view import LineView
    from sparring.serving.policy import LoadedPolicy

__all__ = [
    "InputError",
    "LineView",
    "Recipe",
    "SparringError",
    "load_policy",
    "load_recipe",
    "run",
    "status",
]

_Path = str | os.PathLike[str]
_TYPES = {"LineView": "sparring.reporting.view", "Recipe": "sparring.recipe.schema"}


def __getattr__(name: str) -> object:
    if name not in _TYPES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_TYPES[name]}:{name}")


def load_recipe(
    source: _Path | Mapping[str, Any], overrides: Sequence[str] = (), *, smoke: bool = False
) -> "Recipe":
    """Reads and checks a YAML file, a built-in recipe or a dictionary.

    `overrides` are texts such as `train.steps=200`. A dictionary is read as if it were the file
    `recipe.yaml` in the current folder.
    """
    from sparring.recipe import loading

    source = source if isinstance(source, Mapping) else os.fspath(source)
    return loading.load_recipe(source, overrides, smoke=smoke)


def run(recipe: "Recipe | _Path | Mapping[str, Any]", store: _Path | None = None) -> dict[str, Any]:
    """Runs the pipeline on this machine. Returns what `sparring run --json` prints."""
    from sparring.backends.local.runner import run_recipe

    if isinstance(recipe, str | os.PathLike | Mapping):
        recipe = load_recipe(recipe)
    return run_recipe(recipe, None if store is None else os.fspath(store))


def status(line: "str | Recipe", store: _Path | None = None) -> "LineView":
    """Where a line stands: its champion, its alarms and a row for each generation.

    `store` defaults to $SPARRING_STORE, else the recipe's `store`, else ./store.
    """
    from sparring.store.line import Line
    from sparring.store.store import Store, choose_store
    from sparring.tools.status import line_view

    name, own = (line, None) if isinstance(line, str) else (line.name, line.store)
    return line_view(Line(Store.open(choose_store(os.fspath(store) if store else None, own)), name))


def load_policy(reference: str, store: _Path | None = None, *, seed: int = 0) -> "LoadedPolicy":
    """The policy of `LINE`, `LINE@champion`, `LINE@latest` or `LINE@7`, ready to be called.

    `store` defaults to $SPARRING_STORE, else ./store. `seed` starts its random choices.
    """
    from sparring.serving import policy

    return policy.load_policy(reference, store, seed=seed)
