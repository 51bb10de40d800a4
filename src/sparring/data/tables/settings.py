"""The `data` section of a recipe that learns from logs."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.schema import Data


def names_in(given: Any) -> list[str]:
    """The columns that a setting names, however it nests them."""
    if isinstance(given, dict | list):
        items = given.values() if isinstance(given, dict) else given
        return [name for item in items for name in names_in(item)]
    if not (isinstance(given, str) or given is None):
        raise ValueError(f"{given!r} is not a column's name. Put the name in quotes")
    return [given] if given else []


def _naming(given: Any) -> Any:
    if not names_in(given):
        raise ValueError("name at least one column")
    return given


Names = Annotated[str | list[Any] | dict[str, Any], AfterValidator(_naming)]


class Columns(Settings):
    observation: Names
    """A column for each number, one that holds them all, or a mapping of these for a dictionary."""
    action: Names
    """The action that was taken, named in the same way."""
    reward: str
    """The reward for that action."""
    probability: str | None = None
    """The probability with which it was taken. For continuous actions it is a density."""
    mask: Names | None = None
    """The flags of the legal actions. An environment with a mask needs them."""
    episode: str | list[str] | None = None
    """The column or columns that tie rows together. Without any, each row is a whole episode."""
    step: str | None = None
    """A whole number that rises by one along an episode. Without it, a file's order counts."""
    terminated: str | None = None
    """Whether the episode truly ended with this row's action."""
    truncated: str | None = None
    """Whether the episode was cut off after this row's action."""
    next_observation: Names | None = None
    """Where the action led, if each row says so itself."""
    next_mask: Names | None = None
    """The legal actions there."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for key in ("step", "terminated", "truncated"):
            if getattr(self, key) and not (self.episode or self.next_observation):
                raise SettingError(key, "each row is a whole episode unless `episode` is named too")
        if self.next_mask and not self.next_observation:
            raise SettingError("next_mask", "name `next_observation` too")
        return self


class TableData(Data):
    columns: Columns | None = None
    """What the columns of the [logs](logs.md) mean. Minari datasets need none."""
    max_bad_share: Share = 0.1
    """A file with a larger share of bad rows is refused whole."""
    decimal: Literal["auto", ".", ","] = "auto"
    """The decimal mark in CSV files: `.` or `,`. With `auto`, each file's first rows show it."""
