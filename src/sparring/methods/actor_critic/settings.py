"""The settings that the actor-critic's presets share."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.networks.settings import Kind, Model
from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.sections.training import Train


class PpoModel(Settings):
    hidden: list[PositiveInt] = [64, 64]
    """The actor and the critic each have hidden layers of these widths."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    """The hidden layers have this activation function."""
    normalize_observations: bool = True
    """Observations are normalised by running statistics, which the checkpoint holds. Images and
    one-hot parts are left as they are."""
    encoder: Literal["auto", "vector", "atari", "impala"] = "auto"
    """Images are flattened by `vector`, or read by the convolutions of `atari` or the residual
    network `impala`. With `auto`, `atari` reads those from 36 pixels a side, and `vector` the
    others."""
    memory: Kind = "none"
    """The actor and the critic share a [memory](methods/memory.md#the-model) of this kind."""
    memory_width: PositiveInt = 64
    """The memory has this many units."""

    @property
    def sequence(self) -> Model:
        return Model(kind=self.memory, width=self.memory_width, heads=2, head_size=32, window=64)

    def checkpoint_shape(self) -> dict[str, Any]:
        unused = {"memory_width"} if self.memory == "none" else None
        return {f"model.{key}": value for key, value in self.model_dump(exclude=unused).items()}


class Anneal(Settings):
    """Polynomial schedules from the starting values to these, over the line's first updates."""

    updates: PositiveInt
    """The schedules last for this many of the line's first updates."""
    power: PositiveFloat = 1.0
    """The schedules are polynomials of this degree, so 1 gives a straight line."""
    learning_rate: NonNegativeFloat | None = None
    """The learning rate ends at this value. By default it does not change."""
    entropy_weight: NonNegativeFloat | None = None
    """The weight of the entropy bonus ends at this value. By default it does not change."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.learning_rate is None and self.entropy_weight is None:
            raise SettingError("updates", "give the final learning_rate or entropy_weight as well")
        return self


class Algorithm(Settings):
    """How a rollout becomes an update."""

    kind: Literal["ppo", "a2c"] = "ppo"
    """The algorithm is `ppo`, or `a2c`, which takes one gradient step for each rollout."""
    rollout: PositiveInt = 128
    """Each environment takes this many steps for one update."""
    chunk: PositiveInt | None = None
    """A gradient flows back through a memory for this many steps, which must divide the rollout. By
    default it flows through the whole rollout."""
    discount: Share = 0.99
    """A reward is multiplied by this factor, γ, for each step that it lies ahead."""
    gae_lambda: Share = 0.95
    """This is λ of generalised advantage estimation. With 0 an advantage relies on the critic, and
    with 1 on the rewards."""
    entropy_weight: NonNegativeFloat = 0.01
    """The entropy bonus has this weight. A higher one keeps the policy exploring for longer."""
    value_weight: NonNegativeFloat | None = None
    """The critic's squared error has this weight in the loss. With null it is 0.25 for PPO and 0.5
    for A2C."""
    reward_scale: PositiveFloat = 1.0
    """The rewards that are learned from are multiplied by this. Reported returns are not scaled."""
    anneal: Anneal | None = None
    """This section moves the learning rate, the entropy weight or both to a final value, as in
    `{updates: 1200, learning_rate: 0.0001}`."""
    epochs: PositiveInt = 3
    """PPO passes over each rollout this many times."""
    minibatches: PositiveInt = 4
    """PPO takes this many gradient steps in each pass."""
    clip: PositiveFloat = 0.2
    """PPO gains nothing by changing an action's probability by more than this fraction."""
    target_kl: PositiveFloat | None = None
    """An update ends early once a minibatch finds that the policy has moved by more than this KL
    divergence."""

    @model_validator(mode="after")
    def _chunks_fill_the_rollout(self) -> Self:
        if self.rollout % self.chunk_steps:
            fitting = max(n for n in range(1, self.chunk_steps) if self.rollout % n == 0)
            raise SettingError(
                "chunk",
                f"{self.chunk} does not divide the rollout of {self.rollout}. Use {fitting}",
            )
        return self

    @property
    def chunk_steps(self) -> int:
        return self.chunk or self.rollout

    @property
    def chunks(self) -> int:
        return self.rollout // self.chunk_steps


class ActorCriticTrain(Train):
    batch_size: PositiveInt = 16
    """Copies of the environment, over all devices and hosts."""
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = 0.5
    fit_devices: bool = True
    overlap: bool = False
    """Set this to step host environments [while the devices act and
    learn](training.md#stepping-while-the-chips-work)."""


class ActorCriticRecipe(OnPolicyRecipe):
    """A preset chooses the kind of `model`, and may change the defaults."""

    implementation = "sparring.methods.actor_critic.method:ActorCriticMethod"
    remembers = True

    model: Model | PpoModel
    algorithm: Algorithm = Algorithm()
    train: ActorCriticTrain = ActorCriticTrain()

    @property
    def learning(self) -> Algorithm:
        """`algorithm`, with what the model decides filled in."""
        return self.algorithm

    @property
    def rollout_steps(self) -> int:
        return self.algorithm.rollout

    @property
    def normalizes_returns(self) -> bool | None:
        """None if the preset's checkpoints hold no statistics of returns."""
        return None

    @model_validator(mode="after")
    def _minibatches_are_equal(self) -> Self:
        algorithm, accumulate = self.learning, self.train.accumulate
        sequences = self.train.batch_size * algorithm.chunks
        if algorithm.kind == "ppo" and sequences % (algorithm.minibatches * accumulate):
            parts = f" of train.accumulate={accumulate} parts" if accumulate > 1 else ""
            raise SettingError(
                "algorithm.minibatches",
                f"{sequences} sequences (train.batch_size × chunks of a rollout) do not make "
                f"{algorithm.minibatches} equal minibatches{parts}. Change one of these numbers",
            )
        return self

    @model_validator(mode="after")
    def _overlaps_on_the_host(self) -> Self:
        if self.train.overlap and not self.env.on_host:
            raise SettingError(
                "train.overlap",
                f"the environment {self.env.name} is compiled into the update, so the host has "
                "nothing to step. Remove the key",
            )
        return self

    def smoke_overrides(self) -> dict[str, Any]:
        values = super().smoke_overrides()
        return values | {
            "algorithm.rollout": 8,
            "algorithm.chunk": None,
            "algorithm.epochs": 1,
            "algorithm.minibatches": 2 - values["train.batch_size"] % 2,
        }
