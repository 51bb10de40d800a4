"""How often the off-policy gate promotes simulated challengers: python -m benchmarks.off_policy"""

import argparse
from dataclasses import dataclass, fields

import numpy as np

from benchmarks.tables import header, row
from sparring.arena.off_policy import Chances, Contrast, Decisions, Estimate

_SIZES = (250, 1000, 4000)
_ALPHA, _ACTIONS, _EXPLORE = 0.05, 10, 0.2
_UNIFORM = np.full(_ACTIONS, 1 / _ACTIONS)


def _favouring(action: int) -> np.ndarray:
    return np.eye(_ACTIONS)[action] * (1 - _EXPLORE) + _EXPLORE * _UNIFORM


_CHAMPION, _CHALLENGER, _EARLIER = map(_favouring, range(3))
_LEAST = _EXPLORE / _ACTIONS


@dataclass(frozen=True)
class World:
    """An action pays 1 with the chance `mean`, or the challenger's with `mean + lead`."""

    name: str
    logger: np.ndarray
    least: float
    mean: float
    lead: float
    steady: bool = False
    """The challenger's action pays its mean every time, so only the champion's is a gamble."""
    steps: int = 1

    def contrast(self, rng: np.random.Generator, episodes: int, lead: float) -> Contrast:
        count = episodes * self.steps
        action = rng.choice(_ACTIONS, count, p=self.logger)
        means = self.mean + lead * (action == 1)
        reward = np.where(self.steady & (action == 1), means, rng.random(count) < means)
        ends = np.arange(count) % self.steps == self.steps - 1
        rows = Decisions(self.logger[action], reward, ends, np.full(count, self.least * 0.9999))
        ours, theirs = (
            Estimate(rows, Chances(policy[action]), (0, self.steps))
            for policy in (_CHALLENGER, _CHAMPION)
        )
        return ours.against(theirs, np.full(count, 1 - _EXPLORE))


def _passes(contrast: Contrast) -> bool:
    return bool(contrast.shows(np.zeros(1), _ALPHA)[0])


def _ever_passes(contrast: Contrast) -> bool:
    """The bet for rows that are judged again, looked at whenever their number has doubled."""
    columns = [getattr(contrast, field.name) for field in fields(contrast)]
    looks = (Contrast(*(each[:count] for each in columns)) for count in (125, 250, 500, 1000))
    return any(look.bet().shows(_ALPHA) for look in looks)


WORLDS = [
    World("the champion", _CHAMPION, _LEAST, 0.1, 0.7),
    World("the champion", _CHAMPION, _LEAST, 0.5, 0.2),
    World(
        "the champion, with a canary on 10%", 0.9 * _CHAMPION + 0.1 * _CHALLENGER, _LEAST, 0.5, 0.2
    ),
    World("an earlier champion", _EARLIER, _LEAST, 0.5, 0.3),
    World("a uniform controller", _UNIFORM, 0, 0.5, 0.2),
    World("a uniform controller, with `min_probability`", _UNIFORM, 0.1, 0.5, 0.2),
    World("the same, with rare rewards", _UNIFORM, 0.1, 0.02, 0.05),
    World("an earlier champion; rare prizes against steady pay", _EARLIER, _LEAST, 0.05, 0.3, True),
    World("both in turn, in episodes of 3", (_CHAMPION + _CHALLENGER) / 2, 0, 0.5, 0.2, steps=3),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    sizes = [f"{count:,} rows" for count in _SIZES]
    header("Logged by", "Equal", "Equal, looking again", "Better", *sizes)
    for number, world in enumerate(WORLDS):
        rng = np.random.default_rng(number)
        equals = (world.contrast(rng, 1000, 0) for _ in range(trials))
        errors = np.mean([(_passes(each), _ever_passes(each)) for each in equals], axis=0)
        powers = (
            np.mean([_passes(world.contrast(rng, count, world.lead)) for _ in range(trials // 5)])
            for count in _SIZES
        )
        pays = f"{world.mean + world.lead:.2g} against {world.mean:.2g}"
        row(world.name, *(f"{e:.1%}" for e in errors), pays, *(f"{p:.0%}" for p in powers))


if __name__ == "__main__":
    main()
