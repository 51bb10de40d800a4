"""The `evaluate` section: who a challenger meets, and what promotes it."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from sparring.recipe.base import Settings


class Gate(Settings):
    kind: Literal["auto", "sequential", "paired", "metric", "threshold", "always"] = "auto"
    pairs: PositiveInt = 200
    """The most pairs that the gate plays: colour-swapped games, or episodes on one seed."""
    batch: PositiveInt = 20
    """Pairs between two looks at the result."""
    alpha: float = Field(0.05, gt=0, le=0.5)
    threshold: float = 0.55
    score: str | None = None
    """The score that is compared, where a method gives several."""


class Evaluate(Settings):
    gate: Gate = Gate()
    opponents: list[str] = []
    """Fixed opponents in two-player games."""
    pairs: PositiveInt = 20
    """Pairs against each fixed opponent and earlier champion."""
    past_champions: NonNegativeInt = 2
    stall_after: PositiveInt = 5
