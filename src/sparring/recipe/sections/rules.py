"""Rules that pick arrays out of a tree by name, and say what happens to them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from sparring.recipe.base import SettingError, Settings
from sparring.recipe.sections.schedules import Schedule


class Rule(Settings):
    """In a list of rules, each array follows the first that selects it."""

    path: str = Field("*", min_length=1)
    """The entry applies to arrays whose path has these names, joined by `/`, in this order. Each
    name may have wildcards."""
    optional: bool = False
    """Set this if the entry may select nothing, as when the recipe's model is swapped."""

    def selects(self, path: str) -> bool:
        names = iter(path.split("/"))
        return all(any(fnmatchcase(name, part) for name in names) for part in self.path.split("/"))


def first_rule(rules: Sequence[Rule], path: str) -> int | None:
    return next((index for index, rule in enumerate(rules) if rule.selects(path)), None)


def _check_value(name: str, value: object) -> None:
    if name in ("keep", "stop"):
        if value is not None:
            raise SettingError("value", f"'{name}' takes no value. Remove it")
    elif value is None:
        raise SettingError("value", f"'{name}' needs a value")


class GradientRule(Rule):
    name: Literal["stop", "scale", "clip", "keep"]
    """The rule can `stop` the gradient, `scale` it, `clip` each element, or `keep` it from later
    rules."""
    value: NonNegativeFloat | None = None
    """The gradient is multiplied by this for `scale`, and bounded to plus or minus this for
    `clip`."""

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        _check_value(self.name, self.value)
        return self


class ParameterRule(Rule):
    name: Literal["set", "clip", "keep"]
    """The rule can `set` the parameter, `clip` it, or `keep` it from later rules."""
    value: float | Schedule | None = None
    """The parameter is set to this number or schedule, or bounded to plus or minus it."""

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        _check_value(self.name, self.value)
        if self.name == "clip" and isinstance(self.value, float) and self.value < 0:
            raise SettingError("value", "'clip' bounds the magnitude. Use 0 or more")
        return self


class StateRule(Rule):
    name: Literal["keep", "average", "reset"]
    """Between updates, each environment can `keep` its memory, get the `average` of all, or have it
    `reset`."""


class Transforms(Settings):
    gradients: list[GradientRule] = []
    """These rules change the gradients before the optimiser sees them."""
    parameters: list[ParameterRule] = []
    """These rules change the parameters between updates."""
    state: list[StateRule] = []
    """These rules change the agent's memory between updates."""
