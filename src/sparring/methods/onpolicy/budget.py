"""A generation's budget in environment steps, from which its number of updates follows."""

import math
from typing import Any

from pydantic import PositiveInt, SerializerFunctionWrapHandler, model_serializer

from sparring.recipe.base import SettingError
from sparring.recipe.sections.training import Train


class Budgeted(Train):
    env_steps: PositiveInt | None = None
    """Each generation takes this many environment steps, rounded up to whole updates. It replaces
    `train.steps`."""

    @model_serializer(mode="wrap")
    def _states_one_budget(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {k: v for k, v in dump(self).items() if k != "steps" or not self.env_steps}


def spend_budget(recipe: Any, rollout: int) -> None:
    """For a validator: sets `train.steps`, given each environment's steps in one update."""
    train: Budgeted = recipe.train
    if not train.env_steps:
        return
    steps = math.ceil(train.env_steps / (train.batch_size * rollout))
    if "steps" in train.model_fields_set and train.steps != steps:
        raise SettingError(
            "train.steps",
            f"train.env_steps={train.env_steps} sets the budget too. Keep one, as with "
            "train.env_steps=null",
        )
    # The recipe is frozen, and a validator may not return a copy of it.
    object.__setattr__(recipe, "train", train.model_copy(update={"steps": steps}))


def smoke_budget(train: Budgeted, values: dict[str, Any], rollout: int) -> dict[str, Any]:
    """The overrides of a smoke test, with its budget in the key that the recipe uses."""
    if train.env_steps:
        values["train.env_steps"] = values.pop("train.steps") * values["train.batch_size"] * rollout
    return values
