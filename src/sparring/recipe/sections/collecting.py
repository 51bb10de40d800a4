"""The `collect` section."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sparring.recipe.base import SettingError, Settings


class Collect(Settings):
    shards: int = Field(1, ge=1, le=500)
    """Steps that collect side by side, up to 500."""
    player: Literal["challenger", "champion"] = "challenger"
    """Who collects."""
    lag: int = Field(0, ge=0, le=1)
    """With 1, a generation is collected while the one before it trains, by an older player."""


class CollectEpisodes(Collect):
    episodes: NonNegativeInt = 0
    """Per generation, over all shards."""
    player: Literal["challenger", "champion"] = "champion"

    @model_validator(mode="after")
    def _no_shard_is_empty(self) -> Self:
        if 0 < self.episodes < self.shards:
            raise SettingError(
                "shards", f"{self.shards} cannot share {self.episodes} episodes. Use fewer shards"
            )
        return self
