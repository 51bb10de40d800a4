"""Values that change with the number of updates that a line has made."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from sparring.recipe.base import SettingError, Settings


class Decay(Settings):
    """A multiplier that stays 1 for `delay` updates, and is `factor` after `steps` more."""

    kind: Literal["exponential", "linear", "cosine"]
    """The value follows a curve of this shape. After `steps`, `exponential` goes on at the same
    pace, while `linear` and `cosine` stay."""
    steps: PositiveInt
    """The change takes this many updates."""
    factor: NonNegativeFloat = 0.0
    """After `steps`, the value has been multiplied by this. For `exponential` it must be above 0
    and at most 1."""
    delay: NonNegativeInt = 0
    """The change begins after this many updates. Set it to `train.warmup_steps` to begin after the
    warm-up."""

    @model_validator(mode="after")
    def _has_a_pace(self) -> Self:
        if self.kind == "exponential" and not 0 < self.factor <= 1:
            raise SettingError(
                "factor",
                "an exponential decay needs the share that is left after each `steps` updates: "
                "above 0 and at most 1, such as 0.9",
            )
        return self


class Schedule(Decay):
    start: NonNegativeFloat
    """The schedule begins at this value. `train.decay` has no such key, since it multiplies the
    learning rate."""


def schedules_in(value: object, key: str = "") -> Iterator[tuple[str, Schedule]]:
    """Every schedule in a recipe or a part of one, with its dotted key as in JSON."""
    if isinstance(value, Schedule):
        yield key.removeprefix("."), value
    elif isinstance(value, Settings):
        for name, inner in value:
            yield from schedules_in(inner, f"{key}.{type(value).model_fields[name].alias or name}")
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from schedules_in(inner, f"{key}[{index}]")
