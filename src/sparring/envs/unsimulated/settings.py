"""The keys of `env.name: spaces`."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from sparring.common.seeds import Seed
from sparring.envs.base import MASK
from sparring.envs.settings import EnvSettings
from sparring.recipe.base import SettingError, Settings

if TYPE_CHECKING:
    from sparring.envs.unsimulated.environment import SpacesEnvironment

_MOST_NUMBERS = 2**24
_KINDS = {"box", "discrete", "multi_discrete"}
Count = Annotated[int, Field(gt=0, le=2**20)]
Start = Annotated[int, Field(ge=-(2**20), le=2**20)]
Bound = float | list[float | None] | None


class Box(Settings):
    low: Bound = None
    """No entry is below this value. A flat list gives a bound for each entry, and null gives
    none."""
    high: Bound = None
    """No entry is above this value, which is written in the same way as `low`."""
    shape: list[Count] | None = None
    """The array has these sides. By default it is a vector as long as the list of bounds, or of one
    entry."""
    dtype: Literal["float32", "int32", "uint8"] = "float32"
    """The entries are `float32`. Use `int32` for whole numbers, and `uint8` for a picture."""

    @property
    def sides(self) -> tuple[int, ...]:
        lengths = [len(each) for each in (self.low, self.high) if isinstance(each, list)]
        return tuple(self.shape) if self.shape is not None else (max([1, *lengths]),)

    def bound(self, key: Literal["low", "high"]) -> np.ndarray:
        """In the box's shape and type. An integer without a bound has that of its type."""
        given = np.array(getattr(self, key), float)  # Null becomes NaN.
        if given.ndim and given.size != math.prod(self.sides):
            raise SettingError(key, f"give one number, or a list of {math.prod(self.sides)}")
        whole = self.dtype != "float32"
        limits: Any = np.iinfo(self.dtype) if whole else np.finfo(self.dtype)
        if (
            (given < limits.min).any()
            or (given > limits.max).any()
            or (whole & (given % 1 > 0)).any()
        ):
            raise SettingError(key, f"{self.dtype} cannot hold it. Change it, or dtype")
        ends = (limits.min, limits.max) if whole else (-np.inf, np.inf)
        filled = np.where(np.isnan(given), ends[key == "high"], given)
        return np.resize(filled.astype(self.dtype), self.sides)

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if math.prod(self.sides) > _MOST_NUMBERS:
            raise SettingError("shape", f"a box holds at most {_MOST_NUMBERS:,} numbers")
        if (self.bound("low") > self.bound("high")).any():
            raise SettingError("low", "it is above high. Swap them")
        return self


class Space(Settings):
    box: Box | None = None
    """The space is an array of numbers."""
    discrete: Count | None = None
    """The space is one of this many choices."""
    multi_discrete: list[Count] | None = Field(None, min_length=1)
    """The space is several choices at once. The list gives the number of values of each."""
    start: Start | Annotated[list[Start], Field(min_length=1)] = Field(
        0, exclude_if=lambda start: start == 0
    )
    """The choices are numbered from this value. For `multi_discrete` it may be a list."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError("give exactly one of box, discrete and multi_discrete")
        if self.box and self.start != 0:
            raise SettingError("start", "a box begins at its `low`. Remove start")
        if isinstance(self.start, list) and len(self.start) != len(self.multi_discrete or ()):
            raise SettingError("start", "give one number, or one for each entry of multi_discrete")
        return self

    def built(self) -> Any:
        """As a space of Gymnasium's."""
        from gymnasium import spaces

        if box := self.box:
            return spaces.Box(box.bound("low"), box.bound("high"), dtype=np.dtype(box.dtype).type)
        if self.multi_discrete:
            starts = np.resize(self.start, len(self.multi_discrete))
            return spaces.MultiDiscrete(self.multi_discrete, start=starts)
        return spaces.Discrete(self.discrete or 1, start=np.array(self.start).item())


def _form(given: Any) -> str:
    """A dictionary has a space under a name of the user's own."""
    own = given.keys() - _KINDS if isinstance(given, dict) else ()
    return "several" if any(isinstance(given[key], dict | Space) for key in own) else "one"


Spaces = Annotated[
    Annotated[Space, Tag("one")] | Annotated[dict[str, Space], Tag("several")], Discriminator(_form)
]


class SpacesSettings(EnvSettings):
    simulates = False

    observation: Spaces
    """Observations lie in this [space](logs.md#without-a-simulator), or in a mapping from names to
    spaces."""
    action: Spaces
    """Actions lie in this space, which is written in the same way."""
    action_mask: bool = False
    """Set this if each observation comes with flags for the legal actions."""
    grids: Literal["auto", "values", "images", "bytes"] | None = None
    """This says how a `uint8` box whose bounds span less than 128 is read, as the same key does for
    `gymnasium`."""

    @field_validator("observation", "action", mode="before")
    @classmethod
    def _is_not_wrapped(cls, given: Any) -> Any:
        if isinstance(given, dict) and list(given) == ["dict"]:
            raise ValueError("write a dictionary without `dict`, as in {day: {discrete: 7}}")
        return given

    @model_validator(mode="after")
    def _mask_has_its_place(self) -> Self:
        if isinstance(self.observation, dict) and MASK in self.observation:
            raise SettingError(f"observation.{MASK}", f"remove it, and set env.{MASK}=true")
        parts = self.action.values() if isinstance(self.action, dict) else [self.action]
        if self.action_mask and all(part.box and part.box.dtype == "float32" for part in parts):
            raise SettingError(MASK, "continuous actions have no mask. Remove it")
        return self

    def build(self, seed: Seed, testing: bool) -> "SpacesEnvironment":
        from sparring.envs.unsimulated.environment import SpacesEnvironment

        return SpacesEnvironment(self.observation, self.action, self.action_mask, self.grids)

    def try_out(self, held_out: EnvSettings | None, info: Collection[str]) -> list[str]:
        self.build(Seed(0), testing=False).interface.require_resolved()
        return []

    def checkpoint_shape(self) -> dict[str, Any]:
        """Only the spaces themselves must stay, so a line can gain or lose a simulator."""
        return {}
