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
    """The actor has hidden layers of these widths."""
    critic_hidden: list[PositiveInt] = Field([128, 128, 128], min_length=1)
    """Each of the two critics has hidden layers of these widths."""
    encoder: Literal["auto", "vector", "atari", "impala"] = "auto"
    """Images are flattened by `vector`, or read by the convolutions of `atari` or the residual
    network `impala`. With `auto`, `atari` reads those from 36 pixels a side, and `vector` the
    others."""


class SacAlgorithm(Settings):
    discount: float = Field(0.995, ge=0, lt=1)
    """A reward is multiplied by this factor, γ, for each step that it lies ahead."""
    averaging: float = Field(0.02, gt=0, le=1)
    """After each batch, the averaged networks move this share of the way, τ, to the trained
    ones."""
    choice_entropy: Share = 0.1
    """In training, discrete choices keep this share of the most entropy that they could have."""
    amount_entropy: float = Field(-0.5, lt=0.69)
    """In training, each continuous amount keeps this much entropy, in nats, with its bounds taken
    as −1 and 1."""
    cloning: NonNegativeFloat = 1.0
    """The higher this is, the more closely the policy keeps to the controller that wrote the data.
    With 0 it is free."""


class SacReplay(Replay):
    capacity: PositiveInt = 1_000_000
    steps: PositiveInt = 50
    updates: PositiveInt = 50
    batch_size: PositiveInt = 256
    horizon: PositiveInt = 3


class SacTrain(ReplayTrain):
    steps: PositiveInt = 400
    """Each generation has this many rounds of acting and learning."""
    batch_size: PositiveInt = 1
    """The agent acts in this many copies of the environment."""
    learning_rate: PositiveFloat = 6e-4
    """The actor and the critics learn at this rate."""
    weight_decay: NonNegativeFloat = 0.01
    fit_devices: bool = True


class SacEvaluate(ReplayEvaluate):
    actions: Literal["greedy", "sampled", "both"] = "greedy"
    gate: Gate = Gate(batch=32)
    pairs: PositiveInt = 32


class SacRecipe(ReplayRecipe):
    implementation = "sparring.methods.sac.method:SacMethod"

    model: SacModel = SacModel()
    algorithm: SacAlgorithm = SacAlgorithm()
    replay: SacReplay = SacReplay()
    train: SacTrain = SacTrain()
    evaluate: SacEvaluate = SacEvaluate()

    def env_defaults(self) -> dict[str, Any]:
        return {} if self.model.encoder in ("auto", "vector") else {"grids": "images"}

    def checkpoint_shape(self) -> dict[str, Any]:
        return super().checkpoint_shape() | {f"model.{key}": value for key, value in self.model}
