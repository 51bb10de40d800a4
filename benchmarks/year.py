"""A year of a line in production: its server's routing and exploration, its log, runs and monitor.

python -m benchmarks.year digits|cart [--nights 365] [--changes 120 240.5] [key=value ...]

One process does it all, with a simulated clock and a store in memory. The digits need
`pip install scikit-learn`, and `benchmarks.year_vw` is their peer.

A shared machine's speed drifts by more than a night's cost grows. So a young twin of the line takes
turns with it at the end, and its night 30 is timed in the same minute as the year's last.
"""

import argparse
import json
import logging
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

import sparring
from benchmarks.rig import Memory, using
from benchmarks.year_worlds import DECISIONS, PARTS, Cart, Digits, World, add_calendar
from sparring.common import clock
from sparring.export.exploring import Explorer
from sparring.loop.agents import load_agent
from sparring.loop.monitor.watching import monitor
from sparring.serving.routing import Route, Split
from sparring.store.decisions.writer import Writer
from sparring.store.line import Line
from sparring.store.store import Store

DAY = 86_400
START = 20_000 * DAY
MONITORED = 5
"""The monitor looks after so many parts of a day."""
YOUNG = 35
"""The twin's nights. Its last eleven lie around night 30."""


@dataclass
class Night:
    number: int
    reward: float = 0
    """The total of the day before it."""
    seconds: float = 0
    """Processor time of the run and of the day's monitoring."""
    calls: int = 0
    """Their calls to the store."""
    champion: int = 0
    values: tuple[float, float] = (0, 0)
    """The true rewards of the champion that the challenger met, and of the challenger."""
    promotions: list[tuple[int, float]] = field(default_factory=list)
    """Each new champion, with its true gain at that moment."""
    alarms: list[tuple[float, str]] = field(default_factory=list)
    """The day on which each began, and its kind."""
    rows: int = 0
    """Those that training took to be of the present world."""


class Year:
    def __init__(self, world: World, objects: Memory, project: Path, overrides: list[str]) -> None:
        self._world, self._objects = world, objects
        project.mkdir()
        (project / "rule.py").write_text(f"def act(observation):\n    return {world.rule}\n")
        recipe = {"method": "sac", "baseline": "rule:act", "seed": world.seed, **world.recipe}
        (project / "year.yaml").write_text(json.dumps(recipe))
        self._recipe = sparring.load_recipe(project / "year.yaml", overrides)
        self._line = Line(Store(objects), "year")
        self._traffic, self._chance = (np.random.default_rng([world.seed, n]) for n in (1, 2))
        random.seed(world.seed)  # Routes decisions that have no episode.
        self._explorer = lru_cache(8)(self._load)
        self._champion, self._standing, self._episodes = 0, set[str](), 0

    def live(self, nights: int) -> Iterator[Night]:
        clock.set_to(START)
        sparring.run(self._recipe, self._objects.uri)
        self._writer = Writer(self._line, self._recipe.production.reward.wait_seconds)
        for day in range(nights):
            clock.set_to(START + DAY * day)
            night = Night(day + 1)
            for part in range(1, PARTS + 1):
                night.reward += self._serve(day + (part - 1) / PARTS)
                clock.set_to(START + DAY * (day + part / PARTS))
                self._writer.flush()
                if part % MONITORED == 0:
                    self._monitor(night, day + part / PARTS)
            met = self._champion
            self._timed(night, sparring.run, self._recipe, self._objects.uri)
            # Both are valued in the world of the day's end, which is all that a gate can know.
            latest, now = self._line.registry().latest, day + 1 - 1 / PARTS
            night.values = self._value(met, now), self._value(latest, now)
            self._note_champion(night, now)
            night.rows = self._line.manifest(latest, "train").summary["logs"]["rows"]
            yield night

    def _load(self, generation: int) -> Explorer:
        return load_agent(self._line.store, self._line.id(generation, "train")).explorer(
            self._recipe.production
        )

    def _serve(self, now: float) -> float:
        """One part of a day's traffic. Returns its total reward."""
        count, split = DECISIONS // PARTS // self._world.steps, Split.of(self._line.registry())
        self._episodes += count
        names = [b"%d" % n if self._world.steps > 1 else None for n in range(count)]
        names = [name and b"%d-%s" % (self._episodes, name) for name in names]
        routes, ids = defaultdict[Route, list[int]](list), np.empty(count, object)
        for row, name in enumerate(names):
            routes[split.route(name)].append(row)

        def act(seen: np.ndarray) -> np.ndarray:
            actions = {}
            for route, rows in routes.items():
                explorer, inputs = self._explorer(route.generation), {"observation": seen[rows]}
                answer = explorer.act(inputs, self._chance)
                ids[rows] = self._writer.decide(
                    inputs,
                    explorer.exploration.to_policy_form(answer),
                    answer["probability"],
                    episodes=[names[row] for row in rows],
                    explore=explorer.exploration.share,
                    **route._asdict(),
                )
                actions |= zip(rows, answer["action"], strict=True)
            return np.array([actions[row] for row in range(count)])

        total = 0.0
        for rewards, done in self._world.play(act, now, count, self._traffic):
            self._writer.reward([(*each, done) for each in zip(ids, rewards, strict=True)])
            clock.set_to(clock.now() + 1)
            total += float(rewards.sum())
        return total

    def _monitor(self, night: Night, now: float) -> None:
        kinds = {alarm["kind"] for alarm in self._timed(night, monitor, self._line)["alarms"]}
        night.alarms += [(now, kind) for kind in sorted(kinds - self._standing)]
        self._standing = kinds
        self._note_champion(night, now - 1 / PARTS)

    def _note_champion(self, night: Night, now: float) -> None:
        night.champion = self._line.registry().champion
        if night.champion != self._champion:
            gain = self._value(night.champion, now) - self._value(self._champion, now)
            night.promotions.append((night.champion, gain))
        self._champion = night.champion

    def _timed(self, night: Night, work, *arguments):
        calls, began = self._objects.calls, time.process_time()
        result = work(*arguments)
        night.seconds += time.process_time() - began
        night.calls += self._objects.calls - calls
        return result

    def _value(self, generation: int, now: float) -> float:
        """As it is served. Every generation meets the same episodes and the same chance."""
        explorer, chance = self._explorer(generation), np.random.default_rng(0)

        def act(seen: np.ndarray) -> np.ndarray:
            chosen = explorer.chosen({"observation": seen})
            if self._world.steps == 1:  # Exploration adds the same to every policy's value.
                return chosen["action"]
            return explorer.exploration.act(chosen, None, chance)[0]["action"]

        return self._world.value(act, now)


def lived(world: World, project: Path, overrides: list[str], count: int) -> Iterator[Night]:
    """A line's nights, in a store of its own that is in use only during each."""
    objects = Memory()
    objects.uri += f"/{project.name}"
    with using(objects):
        nights = Year(world, objects, project, overrides).live(count)
    for _ in range(count):
        with using(objects):
            night = next(nights)
        yield night


def summary(
    nights: list[Night], young: list[Night], changes: tuple[float, ...]
) -> dict[str, object]:
    gains = {night.number: night.values[1] - night.values[0] for night in nights}
    promoted = dict(each for night in nights for each in night.promotions)
    worse = {number for number, gain in (gains | promoted).items() if gain < 0}
    alarms = [each for night in nights for each in night.alarms]
    falls = [when for when, kind in alarms if kind == "falling-rewards"]
    delays = [min((when - at for when in falls if when > at), default=None) for at in changes]

    def lately(what: str) -> list[float]:
        return [statistics.median(getattr(n, what) for n in each[-11:]) for each in (young, nights)]

    return {
        "total reward": round(sum(night.reward for night in nights)),
        "promoted": len(promoted),
        "truly worse": len(worse),
        "truly worse and promoted": {n: round(promoted[n], 4) for n in worse & promoted.keys()},
        "days until each change's alarm": delays,
        "other alarms": [
            (when, kind) for when, kind in alarms if not any(0 < when - at <= 1 for at in changes)
        ],
        "seconds of night 30 and of the last": lately("seconds"),
        "store calls of those": lately("calls"),
    }


def main() -> None:
    worlds = {"digits": Digits, "cart": Cart}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", choices=worlds)
    parser.add_argument("overrides", nargs="*")
    add_calendar(parser)
    options, nights, young = parser.parse_args(), [], []
    world = worlds[options.world](tuple(options.changes), options.seed)
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory(prefix="sparring-year-") as folder:
        os.environ.setdefault("XDG_CACHE_HOME", folder)
        twin = lived(world, Path(folder, "twin"), options.overrides, YOUNG)
        for night in lived(world, Path(folder, "year"), options.overrides, options.nights):
            nights.append(night)
            print(json.dumps(asdict(night)), flush=True)
            if night.number > options.nights - YOUNG:
                young.append(next(twin))
    print(json.dumps(summary(nights, young, world.changes), indent=2), file=sys.stderr)


if __name__ == "__main__":
    main()
