"""Continuous reinforcement-learning training on Kubeflow Pipelines.

This module is for programs that use Sparring, and `sparring.api` for those that extend it. Each
function imports what it needs when it is called.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sparring.common import errors

if TYPE_CHECKING:
    from sparring.common.errors import InputError, SparringError
    from sparring.recipe.schema import Recipe
    from sparring.reporting.view import LineView
    from sparring.serving.policy import LoadedPolicy

__all__ = [
    "InputError",
    "LineView",
    "LoadedPolicy",
    "Recipe",
    "SparringError",
    "load_policy",
    "load_recipe",
    "run",
    "status",
]

_Path = str | os.PathLike[str]
_TYPES = {
    "InputError": "sparring.common.errors",
    "LineView": "sparring.reporting.view",
    "LoadedPolicy": "sparring.serving.policy",
    "Recipe": "sparring.recipe.schema",
    "SparringError": "sparring.common.errors",
}


def __dir__() -> list[str]:
    return list({*globals(), *__all__})


def __getattr__(name: str) -> object:
    if name not in _TYPES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sparring.common.docstrings import public

    return public(_TYPES[name], name)


def load_recipe(
    source: "Recipe | _Path | Mapping[str, Any]",
    overrides: Sequence[str] = (),
    *,
    smoke: bool = False,
) -> "Recipe":
    """Reads and checks a YAML file, a built-in recipe, a dictionary or another `Recipe`.

    `overrides` are texts such as `train.steps=200`, and `smoke` shrinks the recipe as `--smoke`
    does. A dictionary is read as if it were the file `recipe.yaml` in the current folder. A recipe
    that cannot be used raises `InputError`.
    """
    from sparring.recipe import loading, schema

    if isinstance(source, schema.Recipe):
        source = source.to_json()
    elif isinstance(source, os.PathLike):
        source = os.fspath(source)
    if not isinstance(source, str | Mapping):
        raise errors.InputError(
            "A recipe is a file's path, a built-in recipe's name, a dictionary or a Recipe, "
            f"not {type(source).__name__}."
        )
    return loading.load_recipe(source, overrides, smoke=smoke)


def run(recipe: "Recipe | _Path | Mapping[str, Any]", store: _Path | None = None) -> dict[str, Any]:
    """Adds generations to a recipe's line on this machine, as `sparring run` does.

    It returns what `sparring run --json` prints, and raises `SparringError` if a step fails.
    Warnings go to standard error. `store` defaults to $SPARRING_STORE, else the recipe's `store`,
    else ./store.
    """
    from sparring.backends.local.runner import run_recipe
    from sparring.recipe.schema import Recipe

    if not isinstance(recipe, Recipe):
        recipe = load_recipe(recipe)
    return run_recipe(recipe, None if store is None else os.fspath(store))


def status(line: "str | Recipe", store: _Path | None = None) -> "LineView":
    """Returns where a line stands: its champion, its alarms and a row for each generation.

    `store` defaults to $SPARRING_STORE, else the recipe's `store`, else ./store.
    """
    from sparring.recipe.schema import Recipe
    from sparring.store.line import Line
    from sparring.store.store import Store, choose_store
    from sparring.tools.status import line_view

    if not isinstance(line, str | Recipe):
        raise errors.InputError(f"Give a line's name or its Recipe, not {type(line).__name__}.")
    name, own = (line, None) if isinstance(line, str) else (line.name, line.store)
    return line_view(Line(Store.open(choose_store(os.fspath(store) if store else None, own)), name))


def load_policy(reference: str, store: _Path | None = None, *, seed: int = 0) -> "LoadedPolicy":
    """Loads the policy of `LINE`, `LINE@champion`, `LINE@latest` or `LINE@7`, ready to be called.

    `store` defaults to $SPARRING_STORE, else ./store. `seed` starts its random choices.
    """
    from sparring.serving import policy

    return policy.load_policy(reference, store, seed=seed)
