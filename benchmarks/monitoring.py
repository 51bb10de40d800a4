"""The canary's test and the log's alarms on simulated traffic: errors, power and time taken.

python -m benchmarks.monitoring [canary] [alarms]
"""

import sys
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from sparring.arena.canary import Trial
from sparring.arena.changes import DAY, HOUR
from sparring.loop.monitor.alarms import Alarms
from sparring.loop.monitor.episodes import EPISODE
from sparring.store.decisions.head import Head
from sparring.store.decisions.rows import table

Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]
"""The returns of episodes at these times."""
ALPHA, SHARE, LOOKS_A_DAY = 0.05, 0.1, 4


def rhythm(times: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * times / DAY)


def clicks(rate: float, swing: float = 0) -> Draw:
    return lambda random, times: 1.0 * (random.random(len(times)) < rate + swing * rhythm(times))


def costs(shift: float = 0, spread: float = 1, swing: float = 0) -> Draw:
    """Skewed, as a control task's are. The deviation is `spread`, and the mean `shift`."""
    return lambda random, times: (
        shift + swing * rhythm(times) + spread * (2 - random.gamma(2, size=len(times))) / 2**0.5
    )


def with_weekends(draw: Draw, size: float) -> Draw:
    return lambda random, times: draw(random, times) + size * (times // DAY % 7 >= 5)


def canary_trial(seed: int, champion: Draw, canary: Draw, daily: int) -> tuple[str | None, float]:
    """What a week finds, and after how many days."""
    random, trial, count = np.random.default_rng(seed), Trial(), daily // LOOKS_A_DAY
    for look in range(7 * LOOKS_A_DAY):
        times = (look + np.arange(count) / count) * DAY / LOOKS_A_DAY
        tried = random.random(count) < SHARE
        returns = np.where(tried, canary(random, times), champion(random, times))
        trial.add(tried, np.full(count, SHARE), returns, np.zeros(count))
        if found := trial.found(ALPHA):
            return found, (look + 1) / LOOKS_A_DAY
    return None, 7


def canaries() -> None:
    cases = {
        "single, equal": (clicks(0.5, 0.2), clicks(0.5, 0.2), 2000, 1000),
        "control, equal": (costs(swing=1), costs(swing=1), 300, 1000),
        "control, equal mean, twice the spread": (costs(), costs(spread=2), 300, 1000),
        "single, +0.05": (clicks(0.5), clicks(0.55), 2000, 200),
        "single, +0.1": (clicks(0.5), clicks(0.6), 2000, 200),
        "single, -0.2": (clicks(0.5), clicks(0.3), 2000, 200),
        **{
            f"control, {d:+} deviations": (costs(), costs(d), 300, 200)
            for d in (0.3, 0.5, 1, -1, -3)
        },
    }
    for name, (champion, canary, daily, trials) in cases.items():
        ends = [canary_trial(seed, champion, canary, daily) for seed in range(trials)]
        better, worse = (np.mean([f == way for f, _ in ends]) for way in ("better", "worse"))
        days = np.median([day for _, day in ends])
        print(f"{name}: promoted {better:.1%}, found worse {worse:.1%}, median {days:g} days")


def watch(
    seed: int, daily: int, days: int, returns: Draw, change: str = ""
) -> dict[str, list[float]]:
    """The hours at which each kind was raised. A change comes on the last day, as of hour 0.

    Traffic, one input and the share of missing rewards have a daily rhythm.
    """
    random, alarms, raised = np.random.default_rng(seed), Alarms(), dict[str, list[float]]()
    start, standing, newest = random.uniform(DAY, 2 * DAY), set[str](), 0.0
    onset = start + (days - 1) * DAY
    edges = np.arange(start, start + days * DAY + 1, 6 * HOUR)
    for begin, end in pairwise(edges):
        times = np.sort(random.uniform(begin, end, random.poisson(daily / 2)))
        times = times[random.random(len(times)) < (1 + 0.9 * rhythm(times)) / 2]
        kind, _, size = change.partition(" ") if begin >= onset - 1 else ("", "", "")
        times = times[:0] if kind == "stopped" else times
        count, newest = len(times), times.max(initial=newest)
        episodes, seen = np.zeros(count, EPISODE), random.normal(size=(count, 4))
        episodes["last"], episodes["steps"], episodes["done"] = times, 1, True
        episodes["canary"], episodes["return"] = -1, returns(random, times)
        lost = float(size) if kind == "missing-rewards" else 0.05 + 0.03 * rhythm(times)
        episodes["missing"] = random.random(count) < lost
        seen[:, 0] += 0.5 * rhythm(times)
        if kind == "falling-rewards":
            episodes["return"] -= float(size)
        if kind == "changed-inputs":
            seen[:, 1] += float(size)
        alarms.add_episodes(episodes)
        alarms.add_rows(table({"time": times, "step": 0 * times, "observation": seen}), {})
        now = set(alarms.standing(Head(newest_decision=newest), end, end))
        for new in now - standing:
            raised.setdefault(new.split()[0], []).append((end - onset) / HOUR)
        standing = now
    return raised


def alarms() -> None:
    worlds = {
        "2,000 decisions a day": (2000, clicks(0.5, 0.15), (0.15, 0.5, 0.15)),
        "100 episodes a day": (100, costs(swing=0.3), (1.0, 1.0, 0.5)),
    }
    for name, (daily, returns, sizes) in worlds.items():
        years = [watch(seed, daily, 365, returns) for seed in range(3)]
        false = {kind: sum(len(y.get(kind, ())) for y in years) for kind in set().union(*years)}
        print(f"{name}: false alarms in 3 years: {false or 'none'}")
        for size in (-sizes[0], sizes[0]):
            weeks = [watch(seed, daily, 70, with_weekends(returns, size)) for seed in range(3)]
            counts = [len(each.get("falling-rewards", ())) for each in weeks]
            print(f"  weekends that pay {size:+}: {counts} alarms in ten weeks")
        kinds = ("falling-rewards", "changed-inputs", "missing-rewards", "stopped")
        for kind, size in zip(kinds, (*sizes, ""), strict=True):
            trials = [watch(seed, daily, 6, returns, f"{kind} {size}") for seed in range(30)]
            hours = [min((h for h in t.get(kind, ()) if h > 0), default=np.inf) for t in trials]
            early = sum(h <= 0 for t in trials for hs in t.values() for h in hs)
            found = (
                f"{np.isfinite(hours).sum()} of 30 within a day, median {np.median(hours):.0f} h"
            )
            print(f"  {kind} {size}: {found}; {early} false alarms in the lines' first 5 days")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("canary", "alarms"):
        {"canary": canaries, "alarms": alarms}[part]()
