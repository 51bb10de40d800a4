"""The `sweep` section: which settings are tried, and how."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from sparring.recipe.base import SettingError, Settings

MOST_LINES = 1000
MOST_MEMBERS = 50
LONGEST_NAME = 85

Ends = Annotated[list[float], Field(min_length=2, max_length=2)]


class Range(Settings):
    uniform: Ends | None = None
    """Values are drawn evenly from `[low, high]`."""
    log_uniform: Ends | None = None
    """Values are drawn from `[low, high]`, evenly on a logarithmic scale."""
    integers: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    """Whole numbers are drawn from `[low, high]`."""

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(given := self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of uniform, log_uniform and integers, as [LOW, HIGH]")
        [(kind, (low, high))] = given.items()
        if low >= high or (self.log_uniform and low <= 0):
            raise SettingError(kind, f"needs {'0 < ' * bool(self.log_uniform)}LOW < HIGH")
        return self

    @property
    def ends(self) -> list[Any]:
        return self.uniform or self.log_uniform or self.integers or []


Space = Annotated[list[Any], Field(min_length=1)] | Range


class Sweep(Settings):
    settings: dict[str, Space] = Field(min_length=1)
    """This maps each dotted key that varies to a list of values, or to a range such as
    `{log_uniform: [LOW, HIGH]}`. The other ranges are `uniform` and `integers`."""
    strategy: Literal["grid", "random", "tpe", "population"] = "grid"
    """A `grid` tries every combination, `random` draws settings, `tpe` proposes them from earlier
    results, and a `population` changes them during training."""
    trials: PositiveInt | None = None
    """This many distinct settings are drawn. A grid takes every combination, as may a
    population."""
    seeds: PositiveInt = 3
    """Each setting is trained on this many lines. With `population`, there are this many separate
    populations."""
    fresh_seeds: int = Field(3, ge=2)
    """The best two settings are trained again on this many new seeds, which decide."""
    stop_early: bool = False
    """Set this to stop settings that are shown to be worse than the leader after a quarter or half
    of the generations."""
    wave: PositiveInt = 4
    """The strategy `tpe` proposes this many settings at a time."""
    parallel: PositiveInt | None = None
    """This many trials train at a time. By default there is one for each core, one in all on a
    machine with an accelerator, or four on a cluster."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        ranges = [key for key, space in self.settings.items() if isinstance(space, Range)]
        if self.strategy == "grid" and (ranges or self.trials):
            blamed = f"{ranges[0]} is a range" if ranges else "trials is set"
            raise SettingError(
                "strategy", f"a grid takes all of each list, and {blamed}. Use random or tpe"
            )
        if not self.trials and (ranges or self.strategy in ("random", "tpe")):
            raise SettingError("trials", "say how many settings to draw, such as 12")
        self._require_few_lines()
        if self.strategy == "population" and not 2 <= self.count <= MOST_MEMBERS:
            raise SettingError("trials", f"a population has 2 to {MOST_MEMBERS} members")
        if self.stop_early and (self.seeds < 2 or self.strategy == "population"):
            raise SettingError("stop_early", "it needs two seeds or more, and no population")
        return self

    def _require_few_lines(self) -> None:
        fresh = 0 if self.strategy == "population" else min(self.count, 2) * self.fresh_seeds
        if self.count * self.seeds + fresh <= MOST_LINES:
            return
        problem = (
            f"{self.count:,} settings with {self.seeds:,} seeds each, and {fresh:,} trials on "
            f"fresh seeds, are more than {MOST_LINES:,} lines"
        )
        if (most := (MOST_LINES - fresh) // self.seeds) >= 2:
            raise SettingError("settings", f"{problem}. Draw at most {most} with `trials`")
        raise SettingError(
            "fresh_seeds" if fresh > self.seeds else "seeds", f"{problem}. Use fewer"
        )

    @property
    def count(self) -> int:
        """The most settings that are tried. There may be fewer distinct ones."""
        lists = (space for space in self.settings.values() if isinstance(space, list))
        return self.trials or math.prod(map(len, lists))

    @property
    def corners(self) -> dict[str, list[Any]]:
        """Each list's values, and each range's ends."""
        return {key: s.ends if isinstance(s, Range) else s for key, s in self.settings.items()}

    def combinations(self) -> Iterator[dict[str, Any]]:
        every = product(*self.corners.values())
        return (dict(zip(self.settings, values, strict=True)) for values in every)

    @property
    def waves(self) -> list[range]:
        """The settings that are trained together."""
        size = self.wave if self.strategy == "tpe" else self.count
        return [range(self.count)[start : start + size] for start in range(0, self.count, size)]

    def rungs(self, generations: int) -> list[int]:
        """After how many of a run's generations the trials are looked at."""
        if self.strategy == "population":
            return list(range(1, generations + 1))
        parts = (4, 2, 1) if self.stop_early else (1,)
        return sorted({math.ceil(generations / part) for part in parts})

    def rounds(self, generations: int) -> int:
        """Each trains some trials, and then decides. But for a population, the last confirms."""
        return len(self.waves) * len(self.rungs(generations)) + (self.strategy != "population")
