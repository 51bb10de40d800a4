"""The `train` section: what the shared learner needs to know."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.recipe.base import SettingError, Settings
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
    """The group has this optimiser, in place of the one that the other parameters have."""
    learning_rate: PositiveFloat | None = None
    """The group has this learning rate, in place of the common one."""
    weight_decay: NonNegativeFloat | None = None
    """The group has this weight decay, in place of the common one."""
    decay: Decay | None = None
    """The group's learning rate follows this [schedule](optimisers.md#schedules), in place of the
    common one."""


def _names(optimizer: Optimizer) -> str | list[str]:
    return optimizer if isinstance(optimizer, str) else [link.name for link in optimizer]


class Optimisation(Settings):
    """How gradients become updates."""

    optimizer: Optimizer = "adam"
    """The optimiser is `adam`, `muon`, `rmsprop`, `sgd` or a [chain](optimisers.md#chains) of Optax
    transforms."""
    learning_rate: PositiveFloat = 1e-3
    """Each step of the optimiser is scaled by this rate."""
    warmup_steps: NonNegativeInt = 0
    """The learning rate rises from zero over this many of the line's first updates."""
    decay: Decay | None = None
    """This [schedule](optimisers.md#schedules) multiplies the learning rate."""
    weight_decay: NonNegativeFloat = 1e-4
    """Weights shrink at this rate, apart from their gradient, which makes `adam` AdamW."""
    clip_norm: PositiveFloat | None = None
    """A gradient whose global norm is larger is scaled down to this norm. With null it is never
    clipped."""
    groups: list[Group] = []
    """Each entry gives some parameters [their own optimiser](optimisers.md#groups)."""

    def optimiser_shape(self) -> Any:
        """What a stored optimiser state fits. All other keys may change along a line."""
        own = _names(self.optimizer)
        groups = [{group.path: _names(group.optimizer or self.optimizer)} for group in self.groups]
        return [*groups, {"*": own}] if groups else own


class Train(Optimisation):
    """The `train` section, which sets the optimiser and how much each generation trains."""

    steps: PositiveInt = 100
    """Each generation makes this many updates."""
    batch_size: PositiveInt = 128
    """An update uses this many examples or environments, over all devices and hosts."""
    transforms: Transforms = Transforms()
    """These [rules](optimisers.md#transforms) change `gradients`, `parameters` and the agent's
    `state`."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Networks compute in this type. Parameters and the optimiser's state stay float32."""
    accumulate: PositiveInt = 1
    """A batch is split into this many parts, whose gradients are averaged, to save memory."""
    shard_parameters: bool = False
    """Set this to split the parameters and the optimiser's state over the devices."""
    devices: int | None = Field(None, ge=1, le=1024)
    """Training on one host uses this many devices. By default it uses all of them, but a small
    `ppo` or `memory` agent takes only [as many as it keeps busy](training.md#devices)."""
    fit_devices: bool = False
    """Set this to leave some devices idle if the batch does not divide over all of them."""
    hosts: int = Field(1, ge=1, le=1024)
    """This many machines train together, up to 1,024."""
    checkpoint_seconds: PositiveFloat = 300
    """Training saves a snapshot at this interval, and resumes from it after an interruption."""
    log_every: PositiveInt = 20
    """This many updates are averaged into one row of metrics."""
    profile: bool = False
    """Set this to store a JAX profile with each checkpoint."""

    @model_validator(mode="after")
    def _hosts_use_all_devices(self) -> Self:
        if self.devices and self.hosts > 1:
            raise SettingError("devices", "several hosts always use all of theirs. Remove the key")
        return self


class TrainOnReplay(Train):
    """The `train` section of a method that learns from the episodes which `collect` has stored."""

    window: PositiveInt = 8
    """The replay holds the collected episodes of this many generations."""
