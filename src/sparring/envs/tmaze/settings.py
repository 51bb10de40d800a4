"""The settings of the two T-Mazes."""

from typing import TYPE_CHECKING, Self

from pydantic import Field, PositiveInt, model_validator

from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings
from sparring.recipe.base import SettingError

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class TMazeV1Settings(EnvSettings):
    score = "success"

    length: int = Field(10, ge=2)
    """The corridor has this many cells, counting the start and the junction."""
    time_limit: PositiveInt = 5000
    """An episode is cut off after this many steps."""

    @model_validator(mode="after")
    def _can_be_solved(self) -> Self:
        if self.time_limit < self.length:
            raise SettingError(
                "time_limit",
                f"{self.time_limit} steps cannot solve a maze of length {self.length}. "
                f"Use at least {self.length}",
            )
        return self

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.tmaze.environment import TMazeV1

        return TMazeV1.shared(self.length, self.time_limit)


class TMazeV2Settings(TMazeV1Settings):
    length: int = Field(10, ge=2, le=256)
    """The corridor has this many cells, up to the 256 that the observation's eight bits can tell
    apart."""
    time_limit: PositiveInt = 1000

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.tmaze.environment import TMazeV2

        return TMazeV2.shared(self.length, self.time_limit)
