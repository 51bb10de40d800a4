"""The time and memory of ingesting logs, and of a night as the line ages.

python -m benchmarks.logs [--rows 1000000 10000000] [--formats csv parquet] [--nights 100]

The rows are those of episodes of 100 steps with four measurements, shuffled over ten files. Each
figure comes from a process of its own, and times are processor time. The exit status is 1 if
ingest takes over 2 GB, or if its time grows more than 1.2 times as fast as the rows.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.tables import header, row
from sparring.common.gc_tuning import collect_less_often
from tests.support.logs import EPISODES, Logs

COLUMNS = EPISODES | {"observation": ["a", "b", "c", "d"]}
ENV = "CartPole-v1"
WRITERS = {"csv": csv.write_csv, "parquet": parquet.write_table}
LENGTH, REPLAY, NIGHTLY = 100, 100_000, 20_000


def write(path: Path, numbers: np.ndarray) -> None:
    rng, count = np.random.default_rng(numbers[0]), len(numbers)
    columns = {
        "id": numbers // LENGTH,
        "t": numbers % LENGTH,
        "done": numbers % LENGTH == LENGTH - 1,
    }
    columns |= {
        name: rng.uniform(-0.4, 0.4, count).round(6) for name in ("a", "b", "c", "d", "gain")
    }
    columns |= {"offer": rng.integers(2, size=count), "p": np.full(count, 0.5)}
    WRITERS[path.suffix[1:]](pa.table(columns), str(path))


def write_shuffled(root: Path, rows: int, form: str) -> None:
    folder = Logs(root).folder
    for number, part in enumerate(np.array_split(np.random.default_rng(0).permutation(rows), 10)):
        write(folder / f"{number}.{form}", part)


def measure(root: Path, rows: int) -> tuple[float, float, float]:
    """The seconds of ingest, the peak in GB, and the seconds to read a replay's worth."""
    logs = Logs(root, ENV)
    logs.recipe().env.build_for_line(0, False)  # Imports would flatter the ratio.
    start = time.process_time()
    logged = logs.ingest(COLUMNS)
    ingested = time.process_time()
    steps = logged.newest(REPLAY)
    assert (logs.total("steps"), logs.total("skipped")) == (rows, 0)
    assert len(steps.reward) == min(rows, REPLAY)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return ingested - start, peak, time.process_time() - ingested


def nights(root: Path, count: int) -> list[float]:
    """The seconds to ingest each night's file, which ends mid-episode, and to read a replay."""
    logs, seconds = Logs(root, ENV), []
    for night in range(count):
        write(logs.folder / f"{night}.csv", np.arange(NIGHTLY) + night * NIGHTLY + LENGTH // 2)
        start = time.process_time()
        logs.ingest(COLUMNS).newest(REPLAY)
        seconds.append(time.process_time() - start)
    return seconds


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), collect_less_often) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="*", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--nights", type=int, default=100)
    options, met = parser.parse_args(), True
    header("Format", "Rows", "Ingest, s", "Peak, GB", f"Reading {REPLAY:,} steps, s")
    for form in options.formats:
        rates = []
        for rows in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                apart(write_shuffled, Path(folder), rows, form)
                seconds, peak, reading = apart(measure, Path(folder), rows)
            row(form, f"{rows:,}", f"{seconds:.1f}", f"{peak:.2f}", f"{reading:.1f}")
            rates.append(seconds / rows)
            met &= peak < 2 and rates[-1] <= 1.2 * rates[0]
    if options.nights:
        with tempfile.TemporaryDirectory() as folder:
            seconds = apart(nights, Path(folder), options.nights)
        print()
        header("Nights", "Median, s", "Mean, s")
        for start in range(0, len(seconds), 25):
            some = seconds[start : start + 25]
            figures = (f"{each(some):.2f}" for each in (statistics.median, statistics.mean))
            row(f"{start + 1} to {start + len(some)}", *figures)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
