"""The method `ppo`: the actor-critic's preset for an environment of your own."""

import math
from typing import Any, Literal, Self

from pydantic import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from sparring.methods.actor_critic.settings import (
    ActorCriticRecipe,
    ActorCriticTrain,
    Algorithm,
    PpoModel,
)
from sparring.methods.onpolicy.settings import EvaluateEpisodes
from sparring.recipe.base import SettingError
from sparring.recipe.sections.evaluation import Gate


class PpoAlgorithm(Algorithm):
    entropy_weight: NonNegativeFloat = 0.003
    value_weight: NonNegativeFloat | None = 0.5
    epochs: PositiveInt = 8
    minibatches: PositiveInt = 8
    normalize_returns: bool = True
    """Divides the rewards that are learned from by the running deviation of the return."""


class PpoTrain(ActorCriticTrain):
    steps: PositiveInt = 146
    env_steps: PositiveInt | None = None
    """Environment steps per generation, rounded up to whole updates, instead of `train.steps`."""
    learning_rate: PositiveFloat = 1e-3
    log_every: PositiveInt = 5

    @model_serializer(mode="wrap")
    def _states_one_budget(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {k: v for k, v in dump(self).items() if k != "steps" or self.env_steps is None}


class PpoEvaluate(EvaluateEpisodes):
    actions: Literal["greedy", "sampled", "both"] = "greedy"
    gate: Gate = Gate(batch=32)
    pairs: PositiveInt = 32


class PpoRecipe(ActorCriticRecipe):
    rejects_env_warnings = True

    model: PpoModel = PpoModel()
    algorithm: PpoAlgorithm = PpoAlgorithm()
    train: PpoTrain = PpoTrain()
    evaluate: PpoEvaluate = PpoEvaluate()

    @model_validator(mode="after")
    def _budget_becomes_updates(self) -> Self:
        train = self.train
        if train.env_steps is None:
            return self
        steps = math.ceil(train.env_steps / (train.batch_size * self.algorithm.rollout))
        if "steps" in train.model_fields_set and train.steps != steps:
            raise SettingError(
                "train.steps",
                f"train.env_steps={train.env_steps} sets the budget too. Keep one, as with "
                "train.env_steps=null",
            )
        # The recipe is frozen, and a validator may not return a copy of it.
        object.__setattr__(self, "train", train.model_copy(update={"steps": steps}))
        return self

    @property
    def learning(self) -> Algorithm:
        if self.algorithm.chunk or self.model.memory != "none":
            return self.algorithm
        return self.algorithm.model_copy(update={"chunk": 1})

    @property
    def normalizes_returns(self) -> bool:
        return self.algorithm.normalize_returns

    def env_defaults(self) -> dict[str, Any]:
        if self.spaces_version == 1:
            return {"action_mask": "auto", "stacked_frames": True}
        return {} if self.model.encoder in ("auto", "vector") else {"grids": "images"}

    def smoke_overrides(self) -> dict[str, Any]:
        values = super().smoke_overrides()
        if self.train.env_steps is not None:
            each = values["train.batch_size"] * values["algorithm.rollout"]
            values["train.env_steps"] = values.pop("train.steps") * each
        return values
