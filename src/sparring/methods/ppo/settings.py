"""The method `ppo`: the actor-critic's preset for an environment of your own."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from sparring.methods.actor_critic.settings import (
    ActorCriticRecipe,
    ActorCriticTrain,
    Algorithm,
    PpoModel,
)
from sparring.methods.onpolicy.budget import Budgeted, smoke_budget, spend_budget
from sparring.methods.onpolicy.settings import EvaluateEpisodes
from sparring.recipe.sections.evaluation import Gate


class PpoAlgorithm(Algorithm):
    entropy_weight: NonNegativeFloat = 0.003
    value_weight: NonNegativeFloat | None = 0.5
    """The weight of the critic's squared error."""
    epochs: PositiveInt = 8
    minibatches: PositiveInt = 8
    normalize_returns: bool = True
    """If this is true, the rewards that are learned from are divided by the running standard
    deviation of the return."""


class PpoTrain(ActorCriticTrain, Budgeted):
    steps: PositiveInt = 146
    learning_rate: PositiveFloat = 1e-3
    log_every: PositiveInt = 5


class PpoEvaluate(EvaluateEpisodes):
    actions: Literal["greedy", "sampled", "both"] = "greedy"
    gate: Gate = Gate(batch=32)
    pairs: PositiveInt = 32


class PpoRecipe(ActorCriticRecipe):
    model: PpoModel = PpoModel()
    algorithm: PpoAlgorithm = PpoAlgorithm()
    train: PpoTrain = PpoTrain()
    evaluate: PpoEvaluate = PpoEvaluate()

    @model_validator(mode="after")
    def _budget_becomes_updates(self) -> Self:
        spend_budget(self, self.algorithm.rollout)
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
        return smoke_budget(self.train, values, values["algorithm.rollout"])
