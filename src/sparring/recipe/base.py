"""What every section of a recipe has in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Paths = Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]


class Settings(BaseModel):
    """The base of every section of a recipe: a frozen pydantic model with strict types.

    It refuses unknown keys, silent conversions and NaN. The docstring below a field describes that
    key in `sparring schema`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class SettingError(ValueError):
    """Raised by a validator to blame one key, given relative to the section that raises it."""

    def __init__(self, key: str, problem: str) -> None:
        """The user sees `problem` with the key, and the file and line where it was written."""
        super().__init__(problem)
        self.key = key
