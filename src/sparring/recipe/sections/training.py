"""The `train` section: what the shared learner needs to know."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from sparring.recipe.base import Settings
from sparring.recipe.sections.optax_chain import Link
from sparring.recipe.sections.rules import Rule, Transforms
from sparring.recipe.sections.schedules import Decay


def _not_empty(optimizer: Any) -> Any:
    if not optimizer:
        raise ValueError("the chain is empty. Add a transform, or use sgd")
    return optimizer


Optimizer = Annotated[Literal["adam", "rmsprop", "sgd"] | list[Link], AfterValidator(_not_empty)]
"""What comes between clipping and weight decay: a name, or a chain of Optax transforms."""


class Group(Rule):
    """Parameters with an optimiser of their own. What is not given is as for the others."""

    optimizer: Optimizer | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    decay: Decay | None = None


def _names(optimizer: Optimizer) -> str | list[str]:
    return optimizer if isinstance(optimizer, str) else [link.name for link in optimizer]


class Optimisation(Settings):
    """How gradients become updates."""

    optimizer: Optimizer = "adam"
    learning_rate: PositiveFloat = 1e-3
    warmup_steps: NonNegativeInt = 0
    """Updates, counted over the whole line, in which the learning rate rises from zero."""
    decay: Decay | None = None
    """Multiplies the learning rate. It counts from the line's start, as the warm-up does."""
    weight_decay: NonNegativeFloat = 1e-4
    """Decoupled from the gradient, which makes `adam` AdamW."""
    clip_norm: PositiveFloat | None = None
    groups: list[Group] = []

    def optimiser_shape(self) -> Any:
        """What a stored optimiser state fits. All other keys may change along a line."""
        own = _names(self.optimizer)
        groups = [{group.path: _names(group.optimizer or self.optimizer)} for group in self.groups]
        return [*groups, {"*": own}] if groups else own


class Train(Optimisation):
    steps: PositiveInt = 100
    """Updates per generation."""
    batch_size: PositiveInt = 128
    """Rows of one update over all devices and hosts: examples, or parallel environments."""
    transforms: Transforms = Transforms()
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


class TrainOnReplay(Train):
    window: PositiveInt = 8
    """The replay holds the collected episodes of this many generations."""
