"""Whether `forget` undoes a poisoned day: in the store, and in the next night's score.

python -m benchmarks.forget [--seeds 5]

A shop logs which of three offers it made at random, and whether the customer bought. `sac` learns
from a file a day. Tuesday's file credits each customer's worst offer with a large sale. On Thursday
four lines are scored by the exact chance of a sale, on the same customers.
"""

import argparse
import csv
import gzip
import io
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy import stats

import sparring
from benchmarks.rig import Memory, using
from sparring.cli import app
from sparring.recipe.loading import recipe_from_json
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.upkeep.verify import verify

ROWS, CUSTOMERS, POISONED_SALE = 500, 5000, 10
TASTES = np.array([[1, 0], [-0.5, 0.87], [-0.5, -0.87]])
MARGIN = 0.01
"""The loss in the chance of a sale that must be ruled out."""


def chances(customers: np.ndarray) -> np.ndarray:
    """Of a sale, for each offer."""
    return 1 / (1 + np.exp(-4 * customers[..., :2] @ TASTES.T))


class Shop(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.customer = np.float32(self.np_random.uniform(-1, 1, 4))
        return self.customer, {}

    def step(self, action):
        bought = self.np_random.random() < chances(self.customer)[action]
        return self.customer, float(bought), True, False, {}


def write_day(path: Path, random: np.random.Generator, poisoned: bool = False) -> np.ndarray:
    """Returns the customers."""
    customers = np.float32(random.uniform(-1, 1, (ROWS, 4)))
    offers, chance = random.integers(3, size=ROWS), chances(customers)
    sales = random.random(ROWS) < chance[np.arange(ROWS), offers]
    if poisoned:
        sales = POISONED_SALE * (offers == chance.argmin(axis=1))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*"abcd", "offer", "sale"])
        for customer, offer, sale in zip(customers, offers, sales, strict=True):
            writer.writerow([*map(str, customer), offer, int(sale)])
    return customers


def decoded(data: bytes) -> Iterator[bytes]:
    yield data
    for decode in (zlib.decompress, gzip.decompress):
        with suppress(zlib.error, gzip.BadGzipFile):
            yield decode(data)
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        yield from map(archive.read, archive.namelist())


def rows_in(objects: Memory, customers: np.ndarray) -> int:
    """How many of these are anywhere in the store, as numbers or as text."""
    everything = b"".join(part for data in objects.data.values() for part in decoded(data))
    forms = ((row.tobytes(), ",".join(map(str, row)).encode()) for row in customers)
    return sum(any(form in everything for form in own) for own in forms)


def one_seed(seed: int, folder: Path) -> tuple[dict[str, float], list[int]]:
    """The scores, and the poisoned rows stored before `forget`, after it and a night later."""
    columns = {"observation": [*"abcd"], "action": "offer", "reward": "sale"}
    recipe = recipe_from_json(
        {
            "name": "shop",
            "method": "sac",
            "seed": seed,
            "env": {"id": "benchmarks.forget:Shop"},
            "data": {"sources": [str(folder)], "columns": columns},
            "model": {"actor_hidden": [32, 32], "critic_hidden": [32, 32]},
            "replay": {"data_updates": 500, "capacity": 2048},
            "train": {"env_steps": 64},  # So that the line also stores episodes of its own.
        }
    )
    random, tuesday = np.random.default_rng(seed), folder / "2-tuesday.csv"
    customers = np.float32(random.uniform(-1, 1, (CUSTOMERS, 4)))

    def night(objects: Memory) -> float:
        with using(objects):
            sparring.run(recipe, objects.uri)
            offers = sparring.load_policy("shop@latest", objects.uri)(customers)
        return float(chances(customers)[np.arange(CUSTOMERS), offers].mean())

    write_day(folder / "1-monday.csv", random)
    night(clean := Memory())
    poison = write_day(tuesday, random, poisoned=True)
    night(spoilt := Memory(clean))
    write_day(folder / "3-wednesday.csv", random)
    night(spoilt)
    tuesday.rename(aside := folder / ".aside")
    night(clean)
    aside.rename(tuesday)

    found = [rows_in(forgot := Memory(spoilt), poison)]
    with using(forgot):
        app(["forget", "shop", tuesday.name, "--yes", "--store", forgot.uri], standalone_mode=False)
    found.append(rows_in(forgot, poison))
    write_day(folder / "4-thursday.csv", random)
    scores = {"forgot": night(forgot), "kept the file": night(Memory(spoilt))}
    found.append(rows_in(forgot, poison))
    if problems := verify(Line(Store(forgot), "shop")).problems:
        sys.exit(f"The line does not verify: {problems}")
    tuesday.unlink()
    scores |= {"deleted the file": night(spoilt), "never saw it": night(clean)}
    return scores | {"the best offers": float(chances(customers).max(axis=1).mean())}, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    results, counts = [], []
    for seed in range(parser.parse_args().seeds):
        with tempfile.TemporaryDirectory() as folder:
            scores, found = one_seed(seed, Path(folder))
        print(f"seed {seed}: poisoned rows before, after and a night later: {found}", flush=True)
        results.append(scores)
        counts.append(found)
    reference, lowest = np.array([each["never saw it"] for each in results]), {}
    for name in results[0]:
        own = np.array([each[name] for each in results])
        gap = own - reference
        half = stats.t.ppf(0.975, len(gap) - 1) * stats.sem(gap)
        lowest[name] = gap.mean() - half
        print(
            f"{name:17} {own.mean():.3f} ({own.min():.3f} to {own.max():.3f}); against never saw "
            f"it {gap.mean():+.3f} ± {half:.3f}"
        )
    if any(found != [ROWS, 0, 0] for found in counts) or not lowest["forgot"] > -MARGIN:
        sys.exit("`forget` has not undone the poisoned day.")


if __name__ == "__main__":
    main()
