"""Continuous reinforcement-learning training on Kubeflow Pipelines.

This module is for programs that use Sparring, and `sparring.api` for those that extend it. Each
function imports what it needs when it is called.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sparring.errors import InputError, SparringError

if TYPE_CHECKING:
    from sparring.recipe.schema import Recipe
    from sparring.tools.serving import Agent

__all__ = ["InputError", "SparringError", "load_policy", "load_recipe", "run"]


def load_recipe(
    source: str | os.PathLike[str], overrides: Sequence[str] = (), *, smoke: bool = False
) -> "Recipe":
    """Reads and checks a YAML file or a built-in recipe, with `dotted.key=value` overrides."""
    from sparring.recipe import loading

    return loading.load_recipe(os.fspath(source), overrides, smoke=smoke)


def run(
    recipe: "Recipe | str | os.PathLike[str]", store: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Runs the pipeline on this machine. Returns what `sparring run --json` prints."""
    from sparring.backends.local.runner import run_recipe

    if isinstance(recipe, str | os.PathLike):
        recipe = load_recipe(recipe)
    return run_recipe(recipe, None if store is None else os.fspath(store))


def load_policy(
    reference: str, store: str | os.PathLike[str] | None = None, *, seed: int = 0
) -> "Agent":
    """The policy of `LINE`, `LINE@champion`, `LINE@latest` or `LINE@7`, ready to be called.

    `store` defaults to $SPARRING_STORE, else ./store. `seed` starts its random choices.
    """
    from sparring.tools import serving

    return serving.load_policy(reference, store, seed=seed)
