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
    """These columns hold the observation. Name a column for each number, one column that holds them
    all, or a mapping of these for a dictionary."""
    action: Names
    """These columns hold the action that was taken. They are named as for the observation."""
    reward: str
    """This column holds the reward for that action."""
    probability: str | None = None
    """This column holds the probability with which the action was taken. For continuous actions it
    is a density."""
    mask: Names | None = None
    """These columns flag the legal actions. An environment with a mask needs them."""
    decision: str | list[str] | None = None
    """This column, or these columns, hold an id that no other decision has. A decision that is
    logged several times then counts once."""
    episode: str | list[str] | None = None
    """Rows that agree in this column, or these columns, form one episode. By default each row is a
    whole episode."""
    step: str | None = None
    """This column holds a whole number that rises by one along an episode. By default the order of
    a file's rows counts."""
    terminated: str | None = None
    """This column says whether the episode truly ended with the row's action."""
    truncated: str | None = None
    """This column says whether the episode was cut off after the row's action."""
    next_observation: Names | None = None
    """These columns hold the observation that the action led to, if each row has it."""
    next_mask: Names | None = None
    """These columns flag the actions that are legal in the next observation."""

    @property
    def names_rows(self) -> bool:
        return bool(self.decision or (self.episode and self.step))

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for key in ("step", "terminated", "truncated"):
            if getattr(self, key) and not (self.episode or self.next_observation):
                raise SettingError(key, "each row is a whole episode unless `episode` is named too")
        if self.next_mask and not self.next_observation:
            raise SettingError("next_mask", "name `next_observation` too")
        return self


class TableData(Data):
    """The `data` section of a method that learns from logs in tables or from Minari datasets."""

    columns: Columns | None = None
    """This section says what the columns of the [logs](logs.md) mean. Minari datasets need none."""
    max_bad_share: Share = 0.1
    """A file with a larger share of bad rows is refused whole."""
    decimal: Literal["auto", ".", ","] = "auto"
    """CSV files have the decimal mark `.` or `,`. With `auto`, each file's first rows show
    which."""
