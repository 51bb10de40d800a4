"""Checking a sweep's settings before any trial is trained."""

from collections.abc import Callable, Iterable
from typing import Any

from sparring.common.errors import InputError
from sparring.recipe.changes import changed_keys
from sparring.recipe.schema import OPERATIONAL, Recipe
from sparring.recipe.sections.sweep import Sweep

_FIXED = (
    *OPERATIONAL,
    *("name", "method", "seed", "generations", "start_from", "code", "sweep", "train.hosts"),
)
_MEASURE = (
    *("evaluate.gate.score", "evaluate.gate.lower_is_better", "evaluate.floors"),
    *("evaluate.opponents", "evaluate.opening_moves", "evaluate.validation_batches"),
)


def require_sound_settings(
    recipe: Recipe, where: str, build: Callable[[Recipe, dict[str, Any]], Recipe]
) -> None:
    """Refuses settings that are no valid recipe, or whose scores would not compare."""
    sweep = recipe.sweep
    assert sweep
    _require_unswept(sweep.settings, where)
    tried = list(sweep.combinations()) if not sweep.trials else _one_at_a_time(sweep)
    try:
        trials = [build(recipe, settings) for settings in tried]
    except InputError as error:
        raise InputError(f"{where}: {str(error).replace('override ', 'trying ')}") from error
    # A setting may be a whole section, with one of those keys inside.
    _require_unswept(_differing([each.to_json() for each in trials]), where)
    shapes = _differing([each.checkpoint_shape() for each in trials])
    if shapes and sweep.strategy == "population":
        raise InputError(
            f"{where}: members take over each other's checkpoints, so {shapes[0]} must be "
            "the same in all. Take it out, or use another strategy."
        )
    if worlds := _differing([_scored_in(each) for each in trials]):
        key = worlds[0]
        can_be_fixed = key.startswith("env.") and hasattr(recipe.evaluate, "env")
        raise InputError(
            f"{where}: trials that differ in {key} would be scored in different worlds, so their "
            "scores would not compare. Take it out"
            + f", or set evaluate.{key} to the one value in which all are scored" * can_be_fixed
            + "."
        )


def _require_unswept(keys: Iterable[str], where: str) -> None:
    for key in keys:
        if f"{key}.".startswith(tuple(f"{name}." for name in (*_FIXED, *_MEASURE))):
            raise InputError(f"{where}: {key} must be the same in all trials. Take it out.")


def _differing(trials: list[dict[str, Any]]) -> list[str]:
    return sorted({key for each in trials[1:] for key in changed_keys(trials[0], each)})


def _scored_in(trial: Recipe) -> dict[str, Any]:
    """Its world as evaluation builds it. `params` are the agent's too, so they may differ."""
    env = getattr(trial, "env", None)
    if env and (held_out := getattr(trial.evaluate, "held_out", None)):
        trial = trial.model_copy(update={"env": held_out(env)})
    return {key: value for key, value in trial.world_settings().items() if key != "params"}


def _one_at_a_time(sweep: Sweep) -> list[dict[str, Any]]:
    first = next(sweep.combinations())
    return [first | {key: value} for key, values in sweep.corners.items() for value in values]
