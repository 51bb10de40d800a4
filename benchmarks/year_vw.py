"""Vowpal Wabbit's contextual bandit on the digits of `benchmarks.year`, retrained every night.

python -m benchmarks.year_vw [--nights 365] [--changes 120 240.5] [--tune]

It needs `pip install vowpalwabbit scikit-learn`. It explores as much as Sparring does, learns from
all of a day's rows, and has no gate: each night's model is served at once.
"""

import argparse
from typing import NamedTuple

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.year_worlds import DECISIONS, EXPLORE, PARTS, Digits, add_calendar

_TEXTS = np.array([f"{n / 1000:g}" for n in range(1001)], object)
_NAMES = np.array([f"{n}:" for n in range(64)], object)


class Setup(NamedTuple):
    options: str
    passes: int = 1
    days: int = 1
    """A night goes on from the last one's model, with the rows of so many days."""


_DIRECT, _PAIRS = "--cb_force_legacy --cb_type dm", "-q xx -b 22"
SETUPS = [
    Setup(f"{_DIRECT} {_PAIRS} --power_t 0 -l 0.3", 3),
    Setup(f"{_DIRECT} {_PAIRS} --power_t 0 -l 0.03", 3),
    Setup(f"{_DIRECT} {_PAIRS} --power_t 0 -l 0.1", 3),
    Setup(f"{_DIRECT} {_PAIRS} --power_t 0 -l 0.1", 1, 3),
    Setup(f"{_DIRECT} {_PAIRS}", 3),
    Setup(f"{_DIRECT} --power_t 0 -l 0.1", 3),
    Setup(f"{_DIRECT} --power_t 0 -l 0.1 --nn 10 --inpass"),
    Setup("--cb_type mtr"),
    Setup("--cb_type dr"),
]
"""The first is the best of them."""


def live(world: Digits, setup: Setup, nights: int) -> list[float]:
    """Each day's total reward."""
    random, totals, days = np.random.default_rng([world.seed, 1]), [], []
    options, chances = f"--cb 10 --quiet {setup.options}", np.random.default_rng([world.seed, 2])
    model, asked = Workspace(options), []

    def act(seen: np.ndarray) -> np.ndarray:
        texts = _NAMES + _TEXTS[np.rint(1000 * seen).astype(int)]
        rows = [" ".join(row) for row in np.where(seen > 0, texts, "")]
        own = np.array([model.predict(f"|x {row}") - 1 if totals else 0 for row in rows])
        explores = chances.random(len(own)) < EXPLORE
        action = np.where(explores, chances.integers(10, size=len(own)), own)
        asked[:] = rows, action, EXPLORE / 10 + (1 - EXPLORE) * (action == own)
        return action

    for day in range(nights):
        lines, total = [], 0.0
        for part in range(PARTS):
            for reward, _ in world.play(act, day + part / PARTS, DECISIONS // PARTS, random):
                total += reward.sum()
                lines += [
                    f"{action + 1}:{-paid:g}:{chance:g} |x {row}"
                    for row, action, chance, paid in zip(*asked, reward, strict=True)
                ]
        totals.append(total)
        days = [*days, lines][-setup.days :]
        for line in [line for each in days for line in each] * setup.passes:
            model.learn(line)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="try every set-up")
    add_calendar(parser)
    options = parser.parse_args()
    world = Digits(tuple(options.changes), options.seed)
    for setup in SETUPS if options.tune else SETUPS[:1]:
        totals = live(world, setup, options.nights)
        print(setup, f"total reward {sum(totals):,.0f}; by day:", *map(int, totals), flush=True)


if __name__ == "__main__":
    main()
