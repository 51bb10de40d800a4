"""The keys of the method `sac`."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sparring.methods.actor_learner.settings import (
    Replay,
    ReplayEvaluate,
    ReplayRecipe,
    ReplayTrain,
)
from sparring.recipe.base import Settings, Share
from sparring.recipe.sections.evaluation import Gate


class SacModel(Settings):
    actor_hidden: list[PositiveInt] = Field([128, 128], min_length=1)
    """The widths of the actor's layers."""
    critic_hidden: list[PositiveInt] = Field([128, 128, 128], min_length=1)
    """The widths of the layers of each of the two critics."""
    encoder: Literal["auto", "vector", "atari", "impala"] = "auto"
    """How images are read. `auto` is `atari` from 36 pixels a side, and otherwise `vector`."""


class SacAlgorithm(Settings):
    discount: float = Field(0.995, ge=0, lt=1)
    """γ, by which a reward counts less for each step that it lies ahead."""
    averaging: float = Field(0.02, gt=0, le=1)
    """τ, the share of the way that the averaged networks move to the trained ones in each batch."""
    choice_entropy: Share = 0.1
    """The entropy that choices keep in training, as a share of the most that they could have."""
    amount_entropy: float = Field(-0.5, lt=0.69)
    """The entropy that each amount keeps in training, in nats, with its bounds at −1 and 1."""
    cloning: NonNegativeFloat = 1.0
    """How closely the policy keeps to the controller that wrote the data. With 0 it is free."""


class SacReplay(Replay):
    capacity: PositiveInt = 1_000_000
    steps: PositiveInt = 50
    updates: PositiveInt = 50
    batch_size: PositiveInt = 256
    horizon: PositiveInt = 3


class SacTrain(ReplayTrain):
    steps: PositiveInt = 400
    """Rounds per generation."""
    batch_size: PositiveInt = 1
    """Copies of the environment."""
    learning_rate: PositiveFloat = 6e-4
    """Of the actor and the critics."""
    weight_decay: NonNegativeFloat = 0.01
    fit_devices: bool = True


class SacEvaluate(ReplayEvaluate):
    actions: Literal["greedy", "sampled", "both"] = "greedy"
    gate: Gate = Gate(batch=32)
    pairs: PositiveInt = 32


class SacRecipe(ReplayRecipe):
    implementation = "sparring.methods.sac.method:SacMethod"
    rejects_env_warnings = True

    model: SacModel = SacModel()
    algorithm: SacAlgorithm = SacAlgorithm()
    replay: SacReplay = SacReplay()
    train: SacTrain = SacTrain()
    evaluate: SacEvaluate = SacEvaluate()

    def env_defaults(self) -> dict[str, Any]:
        return {} if self.model.encoder in ("auto", "vector") else {"grids": "images"}

    def checkpoint_shape(self) -> dict[str, Any]:
        return super().checkpoint_shape() | {f"model.{key}": value for key, value in self.model}
