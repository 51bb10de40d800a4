"""The settings that the actor-critic's presets share."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from sparring.methods.onpolicy.settings import OnPolicyRecipe
from sparring.networks.settings import Kind, Model
from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.sections.training import Train


class PpoModel(Settings):
    hidden: list[PositiveInt] = [64, 64]
    """The widths of the actor's layers, and of the critic's."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    """The activation after each of those layers."""
    normalize_observations: bool = True
    """Standardises observations by running statistics, which the checkpoint holds. Images and
    one-hot parts are left as they are."""
    encoder: Literal["auto", "vector", "atari", "impala"] = "auto"
    """How images are read. `auto` is `atari` from 36 pixels a side, and otherwise `vector`, which
    flattens them. `impala` is a residual network."""
    memory: Kind = "none"
    """A [memory](methods/memory.md#the-model) that the actor and the critic share."""
    memory_width: PositiveInt = 64
    """The width of that memory."""

    @property
    def sequence(self) -> Model:
        return Model(kind=self.memory, width=self.memory_width, heads=2, head_size=32, window=64)

    def checkpoint_shape(self) -> dict[str, Any]:
        unused = {"memory_width"} if self.memory == "none" else None
        return {f"model.{key}": value for key, value in self.model_dump(exclude=unused).items()}


class Anneal(Settings):
    """Polynomial schedules from the starting values to these, over the line's first updates."""

    updates: PositiveInt
    """How many of the line's updates the schedules last."""
    power: PositiveFloat = 1.0
    """The power of their polynomial. With 1 they are straight lines."""
    learning_rate: NonNegativeFloat | None = None
    """The final learning rate."""
    entropy_weight: NonNegativeFloat | None = None
    """The final weight of the entropy bonus."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.learning_rate is None and self.entropy_weight is None:
            raise SettingError("updates", "give the final learning_rate or entropy_weight as well")
        return self


class Algorithm(Settings):
    """How a rollout becomes an update."""

    kind: Literal["ppo", "a2c"] = "ppo"
    """`ppo`, or `a2c`, which takes one gradient step for each rollout."""
    rollout: PositiveInt = 128
    """Steps of each environment in one update."""
    chunk: PositiveInt | None = None
    """The steps that a gradient flows back through a memory, which must divide the rollout. By
    default it is the whole rollout."""
    discount: Share = 0.99
    """γ, by which a reward counts less for each step that it lies ahead."""
    gae_lambda: Share = 0.95
    """λ of generalised advantage estimation: 0 trusts the critic, and 1 the rewards."""
    entropy_weight: NonNegativeFloat = 0.01
    """The weight of the entropy bonus."""
    value_weight: NonNegativeFloat | None = None
    """The weight of the critic's squared error. By default it is 0.25 for PPO and 0.5 for A2C."""
    reward_scale: PositiveFloat = 1.0
    """Multiplies the rewards that are learned from, not those that are reported."""
    anneal: Anneal | None = None
    """Moves the learning rate, the entropy weight or both to a final value, as in `{updates: 1200,
    learning_rate: 0.0001}`. The optional `power` bends the straight line into a polynomial.
    `updates` counts over the whole line."""
    epochs: PositiveInt = 3
    """PPO's passes over each rollout."""
    minibatches: PositiveInt = 4
    """PPO's gradient steps in each pass."""
    clip: PositiveFloat = 0.2
    """PPO gains nothing by changing an action's probability by more than this fraction."""
    target_kl: PositiveFloat | None = None
    """An update ends early once a minibatch finds the policy further than this from its start."""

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

    def smoke_overrides(self) -> dict[str, Any]:
        values = super().smoke_overrides()
        return values | {
            "algorithm.rollout": 8,
            "algorithm.chunk": None,
            "algorithm.epochs": 1,
            "algorithm.minibatches": 2 - values["train.batch_size"] % 2,
        }
