"""The `collect` section."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sparring.recipe.base import SettingError, Settings


class Collect(Settings):
    shards: int = Field(1, ge=1, le=500)
    """This many steps collect side by side, up to 500."""
    player: Literal["challenger", "champion"] = "challenger"
    """The episodes are played by the `champion`, or by the `challenger` that training goes on
    from."""
    lag: int = Field(0, ge=0, le=1)
    """With 1, a generation is collected while the one before it trains, and so by an older
    player."""


class CollectEpisodes(Collect):
    """The `collect` section of a method that plays a number of episodes in each generation."""

    episodes: NonNegativeInt = 0
    """Each generation plays and stores this many episodes, over all shards."""
    player: Literal["challenger", "champion"] = "champion"

    @model_validator(mode="after")
    def _no_shard_is_empty(self) -> Self:
        if 0 < self.episodes < self.shards:
            raise SettingError(
                "shards", f"{self.shards} cannot share {self.episodes} episodes. Use fewer shards"
            )
        return self
