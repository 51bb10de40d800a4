"""The keys of an `evaluate` section whose checkpoints the user's own program may score."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, PositiveFloat, model_validator

from sparring.recipe.base import Paths, SettingError
from sparring.recipe.sections.evaluation import Evaluate
from sparring.recipe.sections.judging import SAMPLES, Judging


def _runnable(words: list[str]) -> list[str]:
    if not words or not words[0] or any("\0" in word for word in words):
        raise ValueError("name a program and its arguments, as in [python, train.py]")
    return words


Command = Annotated[list[str], AfterValidator(_runnable)]


class Scored(Evaluate):
    command: Command | None = None
    """This command is a [scorer](judging.md#your-own-scorer), which judges checkpoints."""
    data: Paths = []
    """The scorer gets these [held-out](judging.md#held-out-files) files, folders or bucket
    prefixes."""
    params: dict[str, Any] = {}
    """These settings describe the world in which both contestants are scored. They are merged into
    `SPARRING_PARAMS`."""
    timeout_seconds: PositiveFloat | None = None
    """One call of the scorer may take this many seconds."""

    @property
    def held_out_sources(self) -> list[str]:
        return self.data

    @property
    def judging(self) -> Judging | None:
        return SAMPLES if self.data else super().judging

    @model_validator(mode="after")
    def _has_a_scorer(self) -> Self:
        for key in () if self.command else ("data", "params", "timeout_seconds"):
            if getattr(self, key):
                raise SettingError(key, "only a scorer uses it. Name one in evaluate.command")
        return self
