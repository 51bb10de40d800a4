"""The worlds of `benchmarks.year`. Times are in days, and each world knows its own truth."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

DECISIONS, EXPLORE, YEAR = 2000, 0.2, 365
"""Decisions a day, the share of them that explores, and the days that the drift takes."""
PARTS = 20
"""A day's traffic comes in this many parts."""

Act = Callable[[np.ndarray], np.ndarray]
"""From observations [N, ...] to actions [N, ...]."""
Steps = Iterator[tuple[np.ndarray, bool]]
"""After each call of `Act`: the rewards [N], and whether the episodes have ended."""


def add_calendar(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nights", type=int, default=YEAR)
    parser.add_argument("--changes", type=float, nargs="*", default=[120, 240.5], help="in days")
    parser.add_argument("--seed", type=int, default=0)


@dataclass(frozen=True)
class World:
    changes: tuple[float, ...]
    """When it changes suddenly."""
    seed: int = 0

    steps: ClassVar[int]
    """Of an episode."""
    rule: ClassVar[str]
    """The first champion's action, as an expression."""
    recipe: ClassVar[dict[str, Any]]

    def era(self, time: float) -> int:
        return sum(time >= each for each in self.changes)

    def play(self, act: Act, time: float, count: int, random: np.random.Generator) -> Steps:
        """Plays `count` episodes side by side."""
        raise NotImplementedError

    def value(self, act: Act, time: float) -> float:
        """A policy's true mean reward for a decision."""
        rewards = [reward for reward, _ in self.play(act, time, 1024, np.random.default_rng(0))]
        return float(np.mean(rewards))


class Digits(World):
    """Naming a picture's label pays 1. A change permutes the labels, and the pictures slide
    sideways by one of their eight pixels in a year."""

    steps, rule = 1, "0"
    recipe: ClassVar = {
        "env": {
            "name": "spaces",
            "observation": {"box": {"low": 0, "high": 1, "shape": [64]}},
            "action": {"discrete": 10},
        },
        "production": {"explore": EXPLORE},
    }

    def __init__(self, changes: tuple[float, ...], seed: int = 0) -> None:
        from sklearn.datasets import load_digits

        super().__init__(changes, seed)
        digits, random = load_digits(), np.random.default_rng(seed)
        self._pictures = digits.images.astype(np.float32) / 16
        self._labels = [digits.target, *(random.permutation(10)[digits.target] for _ in changes)]

    def play(self, act: Act, time: float, count: int, random: np.random.Generator) -> Steps:
        yield self._rewards(act, time, random.integers(len(self._pictures), size=count)), True

    def value(self, act: Act, time: float) -> float:
        return float(self._rewards(act, time, np.arange(len(self._pictures))).mean())

    def _rewards(self, act: Act, time: float, drawn: np.ndarray) -> np.ndarray:
        pictures, slid = self._pictures[drawn], np.float32(min(time / YEAR, 1))
        seen = ((1 - slid) * pictures + slid * np.roll(pictures, 1, axis=2)).clip(0, 1)
        return (act(seen.reshape(-1, 64)) == self._labels[self.era(time)][drawn]).astype(float)


class Cart(World):
    """A motor has ten steps to bring a cart to a mark, against a wind that is not observed.

    The first change turns the wind round, and the second reverses the motor. Friction halves in a
    year. The observation is the position, the speed and the share of the episode that is left.
    """

    steps, rule = 10, "[min(max(-0.3 * observation[0], -1), 1)]"
    recipe: ClassVar = {
        "env": {
            "name": "spaces",
            "observation": {"box": {"shape": [3]}},
            "action": {"box": {"low": -1, "high": 1}},
        },
        "production": {"explore": EXPLORE, "canary": {}},
    }

    def play(self, act: Act, time: float, count: int, random: np.random.Generator) -> Steps:
        wind, motor = [(0.15, 0.4), (-0.15, 0.4), (-0.15, -0.4)][self.era(time)]
        friction = 0.5 - 0.25 * min(time / YEAR, 1)
        position, speed = random.uniform(-1, 1, count), np.zeros(count)
        for step in range(self.steps):
            left = np.full(count, 1 - step / self.steps)
            force = act(np.stack([position, speed, left], axis=1).astype(np.float32))[:, 0]
            speed = (1 - friction) * speed + motor * force + random.normal(wind, 0.02, count)
            position = position + 0.5 * speed
            yield np.exp(-((position / 0.3) ** 2)), step + 1 == self.steps
