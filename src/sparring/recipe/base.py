"""What every section of a recipe has in common."""

from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, ConfigDict, Field

from sparring.recipe.migrations import renamed

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen, typed settings: no unknown key, no silent conversion, no NaN."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        populate_by_name=True,
    )

    if not TYPE_CHECKING:  # Type checkers would take any misspelt attribute for a former one.

        def __getattr__(self, name: str) -> object:
            today = renamed(type(self)).get(name, name)
            return super().__getattr__(name) if today == name else getattr(self, today)


class SettingError(ValueError):
    """Raised by a validator to blame one key, given relative to the section that raises it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key
