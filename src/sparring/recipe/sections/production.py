"""The `production` section: how a served line explores, and what it makes of its rewards."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from sparring.recipe.base import SettingError, Settings, Share

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DAYS = 36500


def _seconds(duration: str | float) -> float:
    if not isinstance(duration, str):
        seconds = duration
    elif found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", duration):
        seconds = float(found[1]) * _UNITS[found[2]]
    else:
        raise ValueError("write seconds, or a number and its unit, as in 30s, 10m, 1h or 90d")
    if not 0 <= seconds <= _LONGEST_DAYS * _UNITS["d"]:
        raise ValueError(f"use a time from 0s to {_LONGEST_DAYS}d")
    return seconds


def _checked(duration: str | float) -> str | float:
    _seconds(duration)
    return duration


Duration = Annotated[str | float, AfterValidator(_checked)]


class Reward(Settings):
    bounds: list[float] = Field([0.0, 1.0], min_length=2, max_length=2)
    """The reward of one decision lies within `[least, greatest]`. The server refuses any other."""
    wait: Duration = "1h"
    """A decision waits this long for its reward. Give seconds, or a time such as `10m`, `1h` or
    `2d`."""
    default: float | None = None
    """A decision that got no reward in that time is given this one. By default it gets the lower
    bound."""

    @property
    def wait_seconds(self) -> float:
        return _seconds(self.wait)

    @property
    def if_missing(self) -> float:
        return self.bounds[0] if self.default is None else self.default

    @model_validator(mode="after")
    def _keeps_to_its_bounds(self) -> Self:
        low, high = self.bounds
        if low >= high:
            raise SettingError("bounds", "give the least reward and then a greater one: [0, 1]")
        if not low <= self.if_missing <= high:
            raise SettingError("default", f"use a reward within the bounds, {low:g} to {high:g}")
        return self


class Canary(Settings):
    share: float = Field(0.1, gt=0, lt=1)
    """A challenger on trial serves this share of the episodes."""
    share_after_fall: float | None = Field(None, gt=0, lt=1)
    """A trial that begins while the alarm `falling-rewards` stands has this share instead. By
    default it is five times `share`, up to a half."""
    alpha: float = Field(0.05, ge=1e-6, le=0.25)
    """A challenger that is no better than the champion is promoted with at most this
    probability."""
    patience: Duration = "7d"
    """A challenger that has not been shown to be better in this time is withdrawn."""

    @property
    def patience_seconds(self) -> float:
        return _seconds(self.patience)

    @property
    def urgent_share(self) -> float:
        return self.share_after_fall or max(min(5 * self.share, 0.5), self.share)

    @model_validator(mode="after")
    def _has_time(self) -> Self:
        if not self.patience_seconds:
            raise SettingError("patience", "give a challenger some time, such as 7d")
        return self


class Production(Settings):
    explore: Share = 0.1
    """The server draws this share of its decisions evenly from all legal actions."""
    noise: float = Field(0.05, ge=0.001, le=1)
    """In the other decisions, a continuous action gets noise with this standard deviation, as a
    share of the distance between its bounds. With `explore: 0` there is no noise."""
    reward: Reward = Reward.model_construct()
    """This section says which rewards the server accepts, and how long it waits for them."""
    canary: Canary | None = None
    """With this section, a challenger is tried on a share of the real traffic before it is
    promoted."""
    retention: Duration = "90d"
    """The log keeps a decision for this long."""

    @property
    def retention_seconds(self) -> float:
        return _seconds(self.retention)

    @model_validator(mode="after")
    def _outlasts_the_wait(self) -> Self:
        if self.retention_seconds <= self.reward.wait_seconds:
            problem = f"keep decisions for longer than reward.wait, which is {self.reward.wait}"
            raise SettingError("retention", problem)
        return self
