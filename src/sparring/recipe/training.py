"""The `train` section: what the shared learner needs to know."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sparring.recipe.base import Settings


class Optimisation(Settings):
    """How gradients become updates."""

    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    warmup_steps: NonNegativeInt = 0
    """Updates, counted over the whole line, in which the learning rate rises from zero."""
    weight_decay: NonNegativeFloat = 1e-4
    """Decoupled from the gradient, which makes `adam` AdamW."""
    clip_norm: PositiveFloat | None = None

    def optimiser_shape(self) -> str:
        """What a stored optimiser state fits. All other keys may change along a line."""
        return self.optimizer


class Train(Optimisation):
    steps: PositiveInt = 100
    """Updates per generation."""
    batch_size: PositiveInt = 128
    """Rows of one update over all devices and hosts: examples, or parallel environments."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type that networks compute in. Parameters and optimiser state stay float32."""
    accumulate: PositiveInt = 1
    """Parts in which a batch's gradient is computed, to save memory."""
    shard_parameters: bool = False
    """Split parameters and optimiser state over the devices instead of copying them."""
    fit_devices: bool = False
    """Leave devices idle, instead of refusing a batch that does not divide over them all."""
    hosts: int = Field(1, ge=1, le=1024)
    checkpoint_seconds: PositiveFloat = 300
    log_every: PositiveInt = 20
    profile: bool = False
    """Store a JAX profile of a few updates with each checkpoint."""
