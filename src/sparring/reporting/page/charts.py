"""The geometry of line charts, which the page draws as SVG.

Positions are percentages of the plot, so that a chart fits any width while its text keeps its size.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np

from sparring.reporting.units import number, percent

_CROWDED = 60
_NOTHING = 1e-100


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Curve:
    name: str
    points: Sequence[Point]
    joined: bool = True
    """A line, with its intervals as a band; otherwise each interval is a whisker."""
    promoted: frozenset[int] | None = None
    """If given, every point is a dot, and these are filled."""


def ticks(low: float, high: float, most: int, smallest_step: float = 0) -> list[float]:
    """Round numbers between the two, in steps of 1, 2 or 5 times a power of ten."""
    rough = max((high - low) / most, smallest_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * (1 - 1e-9))
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [index * step for index in range(first, last + 1)]


@dataclass(frozen=True)
class Chart:
    """Curves over the generations from 0 to `latest`."""

    axis: ClassVar[str] = "generation"
    title: str
    curves: Sequence[Curve]
    latest: int
    caption: str = ""
    shares: bool = False
    """The values run from 0 to 1 and read as percentages."""
    levels: dict[str, float] = field(default_factory=dict)
    """Horizontal lines to compare with, by label."""
    rollbacks: Sequence[float] = ()
    worlds: dict[float, str] = field(default_factory=dict)
    """Where the world changed, in order, and how. No curve crosses such a place."""
    steps: Sequence[int] = ()
    """The environment steps taken by the end of each generation. If given, they label the axis."""

    def thinned(self, most: int) -> "Chart":
        """With at most that many points on a curve, spread from its first to its last."""

        def spread(points: Sequence[Point]) -> Sequence[Point]:
            step = (len(points) - 1) / (most - 1)
            return [points[round(index * step)] for index in range(most)] if step > 1 else points

        return replace(self, curves=[replace(c, points=spread(c.points)) for c in self.curves])

    def stretches(self, curve: Curve) -> list[Curve]:
        """A part of the curve for each world."""
        places = list(self.worlds)
        parts = groupby(curve.points, key=lambda point: bisect_left(places, point.x))
        return [replace(curve, points=list(points)) for _, points in parts]

    @cached_property
    def borders(self) -> dict[float, str]:
        """Of `worlds`, the last before each point, so that a thinned chart stays small."""
        xs = sorted({point.x for curve in self.curves for point in curve.points})
        last = {bisect_right(xs, at): at for at in self.worlds}
        return {at: self.worlds[at] for index, at in last.items() if 0 < index < len(xs)}

    @property
    def crowded(self) -> bool:
        return self.latest > _CROWDED

    @property
    def show(self) -> Callable[[float], str]:
        return percent if self.shares else number

    @cached_property
    def _range(self) -> tuple[float, float]:
        if self.shares:
            return 0.0, 1.0
        values = [*self.levels.values()]
        for curve in self.curves:
            values += [value for point in curve.points for value in point[1:4] if value is not None]
        low, high = min(values), max(values)
        is_flat = high - low <= 1e-6 * abs(high) + _NOTHING
        margin = (abs(high) / 2 if abs(high) > _NOTHING else 0.5) if is_flat else (high - low) / 16
        return low - margin, high + margin

    def x(self, value: float) -> float:
        return round(1.5 + 97 * value / max(self.latest, 1), 2)

    def y(self, value: float) -> float:
        low, high = self._range
        return round(100 * (high - value) / (high - low), 1)

    def x_ticks(self) -> list[tuple[float, str]]:
        if self.steps:
            marks = ticks(0, self.steps[-1], 4, 1)
            places = np.interp(marks, self.steps, range(len(self.steps))).tolist()
            return [(self.x(at), _short(mark)) for at, mark in zip(places, marks, strict=True)]
        return [(self.x(at), f"{at:,.0f}") for at in ticks(0, max(self.latest, 1), 6, 1)]

    def y_ticks(self) -> list[tuple[float, str]]:
        values = ticks(*self._range, 5)
        labels = [self.show(value) for value in values]
        if len(set(labels)) < len(labels):
            labels = [f"{value:.7g}" for value in values]
        return list(zip(map(self.y, values), labels, strict=True))

    def line(self, points: Iterable[Point]) -> str:
        return "M" + "L".join(f"{self.x(point.x)} {self.y(point.y)}" for point in points)

    def dots(self, points: Iterable[Point]) -> str:
        """Lines of no length, which round caps turn into circles at any aspect ratio."""
        return "".join(f"M{self.x(point.x)} {self.y(point.y)}h0" for point in points)

    def intervals(self, curve: Curve) -> str:
        spans = [
            (self.x(point.x), self.y(point.low), self.y(point.high))
            for point in curve.points
            if point.low is not None and point.high is not None
        ]
        if not curve.joined or len(spans) < 2:
            return "".join(f"M{x} {low}V{high}" for x, low, high in spans)
        outline = [f"{x} {high}" for x, _, high in spans] + [f"{x} {y}" for x, y, _ in spans[::-1]]
        return "M" + "L".join(outline) + "Z"

    def tips(self) -> list[tuple[float, str]]:
        """What the pointer reveals at each position."""
        lines: dict[float, list[str]] = {}
        for curve in self.curves:
            for point in curve.points:
                text = f"{curve.name}: {self.show(point.y)}"
                if point.low is not None and point.high is not None:
                    text += f" ({self.show(point.low)} to {self.show(point.high)})"
                heading = [self.heading(point.x)]
                lines.setdefault(point.x, heading).extend(filter(None, [text, point.note]))
        xs = sorted(lines)
        for at, change in self.borders.items():
            lines[xs[bisect_right(xs, at)]].append(change)
        return [(self.x(x), "\n".join(lines[x])) for x in xs]

    def heading(self, x: float) -> str:
        return f"Generation {round(x, 2):g}{self._steps_at(x)}"

    def _steps_at(self, x: float) -> str:
        if not self.steps:
            return ""
        return f", {_short(float(np.interp(x, range(len(self.steps)), self.steps)))} steps"


def _short(count: float) -> str:
    unit, size = next(
        ((u, s) for u, s in (("G", 1e9), ("M", 1e6), ("k", 1e3)) if count >= s), ("", 1)
    )
    return f"{count / size:.4g}{unit}"
