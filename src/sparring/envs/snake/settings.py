"""The settings of Snake."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from sparring.common.errors import missing_extra
from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class SnakeSettings(EnvSettings):
    shape_keys = ("size",)

    size: int = Field(6, ge=2, le=32)
    """The board has this many cells a side."""
    time_limit: PositiveInt = 500
    """An episode is cut off after this many steps."""

    def build(self, seed: Seed, testing: bool) -> "Environment":
        if find_spec("jumanji") is None:
            raise missing_extra("env.name=snake", "snake")
        from sparring.envs.snake.environment import Snake

        return Snake.shared(self.size, self.time_limit)
