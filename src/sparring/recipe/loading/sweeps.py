"""Checking a sweep's settings before any trial is trained."""

from collections.abc import Callable
from typing import Any

from sparring.errors import InputError
from sparring.recipe.schema import OPERATIONAL, Recipe
from sparring.recipe.sections.sweep import Sweep

_FIXED = (*OPERATIONAL, "name", "method", "seed", "generations", "code", "sweep", "train.hosts")
_MEASURE = ("evaluate.gate.score", "evaluate.gate.lower_is_better", "evaluate.opponents")


def require_sound_settings(
    recipe: Recipe, where: str, build: Callable[[Recipe, dict[str, Any]], Recipe]
) -> None:
    """Refuses a sweep with a setting that is no valid recipe, as far as that can be foreseen."""
    sweep = recipe.sweep
    assert sweep
    for key in sweep.settings:
        if f"{key}.".startswith(tuple(f"{name}." for name in (*_FIXED, *_MEASURE))):
            raise InputError(f"{where}: {key} must be the same in all trials. Take it out.")
    tried = list(sweep.combinations()) if not sweep.trials else _one_at_a_time(sweep)
    try:
        shapes = [build(recipe, settings).checkpoint_shape() for settings in tried]
    except InputError as error:
        raise InputError(f"{where}: {str(error).replace('override ', 'trying ')}") from error
    differing = {key for shape in shapes for key in shape if shape[key] != shapes[0].get(key)}
    if differing and sweep.strategy == "population":
        raise InputError(
            f"{where}: members take over each other's checkpoints, so {min(differing)} must be "
            "the same in all. Take it out, or use another strategy."
        )


def _one_at_a_time(sweep: Sweep) -> list[dict[str, Any]]:
    first = next(sweep.combinations())
    return [first | {key: value} for key, values in sweep.corners.items() for value in values]
