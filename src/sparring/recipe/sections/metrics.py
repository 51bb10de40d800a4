"""The entries of `evaluate.metrics`."""

from typing import Literal, Self

from pydantic import model_validator

from sparring.recipe.base import SettingError, Settings

GAME_FIELDS = ("points", "opponent")
STEP_FIELDS = ("step", "action", "reward", "value", "probability", "target", "context")


class Metric(Settings):
    name: Literal["accuracy", "confusion", "mean", "store", "schedules"]
    """This chooses the [measurement](evaluations.md#metrics)."""
    field: str | None = None
    """The metrics `mean` and `store` read this field of the records."""
    by: str | None = None
    """The metric is given apart for each value of this field."""

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        if (self.field is None) == (self.name in ("mean", "store")):
            advice = "needs a field" if self.field is None else "takes no field. Remove it"
            raise SettingError("field", f"'{self.name}' {advice}")
        if (self.name, self.field) == ("mean", "opponent"):
            raise SettingError("field", "opponents are names, not numbers. Write `by: opponent`")
        if self.by and self.name == "schedules":
            raise SettingError("by", "schedules are the same for all records. Remove it")
        return self

    @property
    def label(self) -> str:
        return self.name if self.field is None else f"{self.name}/{self.field}"

    @property
    def reads(self) -> list[str]:
        own = ["action", "target"] if self.name in ("accuracy", "confusion") else [self.field]
        return [name for name in (*own, self.by) if name is not None]
