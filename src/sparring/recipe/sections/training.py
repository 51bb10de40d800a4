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


Optimizer = Annotated[
    Literal["adam", "muon", "rmsprop", "sgd"] | list[Link], AfterValidator(_not_empty)
]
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
    """`adam`, `muon`, `rmsprop`, `sgd` or a [chain](optimisers.md#chains)."""
    learning_rate: PositiveFloat = 1e-3
    warmup_steps: NonNegativeInt = 0
    """The line's first updates, in which the learning rate rises from zero."""
    decay: Decay | None = None
    """A [schedule](optimisers.md#schedules) that multiplies the learning rate."""
    weight_decay: NonNegativeFloat = 1e-4
    """Decoupled, which makes `adam` AdamW."""
    clip_norm: PositiveFloat | None = None
    """The largest global gradient norm."""
    groups: list[Group] = []
    """Parameters with [their own optimiser](optimisers.md#groups)."""

    def optimiser_shape(self) -> Any:
        """What a stored optimiser state fits. All other keys may change along a line."""
        own = _names(self.optimizer)
        groups = [{group.path: _names(group.optimizer or self.optimizer)} for group in self.groups]
        return [*groups, {"*": own}] if groups else own


class Train(Optimisation):
    steps: PositiveInt = 100
    """Updates per generation."""
    batch_size: PositiveInt = 128
    """Examples or environments per update, over all devices and hosts."""
    transforms: Transforms = Transforms()
    """[Rules](optimisers.md#transforms) for `gradients`, `parameters` and `state`."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """For computing; parameters and optimiser state stay float32."""
    accumulate: PositiveInt = 1
    """Parts that a batch is split into, to save memory."""
    shard_parameters: bool = False
    """Split parameters and optimiser state over the devices."""
    fit_devices: bool = False
    """Leave devices idle if the batch does not divide over all."""
    hosts: int = Field(1, ge=1, le=1024)
    """Machines that train together, up to 1,024."""
    checkpoint_seconds: PositiveFloat = 300
    """Between the snapshots that training resumes from."""
    log_every: PositiveInt = 20
    """Updates averaged into one row of metrics."""
    profile: bool = False
    """Store a JAX profile with each checkpoint."""


class TrainOnReplay(Train):
    window: PositiveInt = 8
    """The replay holds the collected episodes of this many generations."""
