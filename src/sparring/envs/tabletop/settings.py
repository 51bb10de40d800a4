"""The settings of the tabletop-pushing environment."""

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, PositiveInt

from sparring.common.seeds import Seed
from sparring.envs.settings import EnvSettings

if TYPE_CHECKING:
    from sparring.envs.base import Environment


class TabletopSettings(EnvSettings):
    score = "success"
    shape_keys = ("image_size",)
    demonstrates: ClassVar[bool] = True

    image_size: int = Field(24, ge=12, le=256)
    """The pictures have this many pixels a side."""
    time_limit: PositiveInt = 24
    """An episode is cut off after this many steps."""

    def build(self, seed: Seed, testing: bool) -> "Environment":
        from sparring.envs.tabletop.environment import Tabletop

        return Tabletop(self.image_size, self.time_limit)
