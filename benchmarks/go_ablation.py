"""Whether five options of self-play help, on five seeds: python -m benchmarks.go_ablation

Each seed trains eight lines on 7×7 for the same CPU time, and they all meet each other. Every
option is on in four of them, and every two options are on together in two, so all lines tell of
each option. That has half the error of leaving one option out at a time.
"""

import argparse
import os
from itertools import combinations, product

import numpy as np
from scipy.special import stdtrit

from benchmarks.go_techniques import trained
from benchmarks.tables import header, row
from sparring.common.user_cache import compilation_cache

SMALL = "collect.episodes=64 train.steps=40 train.window=8"
OPTIONS = {  # Off, and on.
    "train.average": (0, 20),
    "train.value_lambda": (1, 0.92),
    "collect.decided_at": ("null", 0.85),
    "search.least_spread": (0, 0.3),
    "train.window_share": (1, 0.25),
}


def design(seed: int) -> np.ndarray:  # [8, 5], 1 where an option is on
    """A quarter of all combinations. Seeds take different ones, so that interactions cancel."""
    first, second = seed % 2, seed // 2 % 2
    cube = product((0, 1), repeat=3)
    return np.array([(a, b, c, a ^ b ^ first, a ^ c ^ second) for a, b, c in cube])


def ratings(lines: list, pairs: int, seed: int) -> np.ndarray:
    """Each line's Elo, by its share of the points against the others."""
    from sparring.common.seeds import Seed
    from sparring.methods.selfplay.referee import GameReferee

    referee, points = GameReferee(lines[0].recipe), np.zeros(len(lines))
    for one, other in combinations(range(len(lines)), 2):
        games = referee.play(lines[one], lines[other], pairs, Seed(seed, one, other))
        won = sum(game.points for game in games)
        points[[one, other]] += won, len(games) - won
    odds = (points + 0.5) / (2 * pairs * (len(lines) - 1) - points + 0.5)
    return 400 * np.log10(odds) * (len(lines) - 1) / len(lines)  # Against the mean of all.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=20, help="of CPU time for each line")
    parser.add_argument("--pairs", type=int, default=16, help="in each match")
    given = parser.parse_args()
    os.environ.update(compilation_cache())
    gains, squares = [], 0.0
    header("Seed", "Generations", *(f"Elo from `{key}`" for key in OPTIONS))
    for seed in range(given.seeds):
        on, lines = design(seed), []
        for switches in on:
            keys = [f"{key}={OPTIONS[key][i]}" for key, i in zip(OPTIONS, switches, strict=True)]
            lines.append(trained(" ".join([SMALL, f"seed={seed}", *keys]), given.seconds))
        elo = ratings(lines, given.pairs, seed)
        gains.append(elo @ (2 * on - 1) / 4)
        squares += ((elo - elo.mean()) ** 2).sum()
        generations = [int(line.name.partition("@")[2]) for line in lines]
        row(seed, f"{min(generations)} to {max(generations)}", *(f"{x:+.0f}" for x in gains[-1]))
    # Least squares, with a mean for each seed.
    gain, count, freedom = np.mean(gains, axis=0), 8 * given.seeds, 7 * given.seeds - len(OPTIONS)
    variance = (squares - count * (gain**2).sum() / 4) / freedom
    radius = stdtrit(freedom, 0.975) * np.sqrt(4 * variance / count)
    row("All, with 95% intervals", "", *(f"{x:+.0f} ± {radius:.0f}" for x in gain))


if __name__ == "__main__":
    main()
