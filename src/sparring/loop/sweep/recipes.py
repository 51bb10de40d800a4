"""A trial's own recipe."""

from sparring.recipe.loading.load import with_settings
from sparring.recipe.schema import Recipe
from sparring.store.sweeps import Trial


def trial_recipe(sweep: Recipe, trial: Trial, generations: int = 1) -> Recipe:
    """A trial calls no webhook, and delivers no champion."""
    stored = sweep.to_json()
    return with_settings(
        sweep,
        trial.settings,
        name=trial.line,
        seed=trial.seed,
        generations=generations,
        notify={},
        promotion={},
        mlflow=stored["mlflow"] | {"registered_model": None},
        cluster=stored["cluster"] | {"pack": "run"},
    )
