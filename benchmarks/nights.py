"""Store calls and size of a line that gets a new data file, and a run, every night.

python -m benchmarks.nights [--nights 1000] [--keep 10]
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import sparring
from benchmarks import tiny
from benchmarks.rig import Memory, using
from sparring.recipe.loading import recipe_from_json
from sparring.reporting.page.render import render_report
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.upkeep.verify import verify
from sparring.tools.status import line_status


@dataclass(frozen=True)
class Night:
    calls: int
    seconds: float
    size: int
    """Of the whole store."""


def live(objects: Memory, folder: Path, nights: int, keep: int | None) -> Iterator[Night]:
    (data := folder / "data").mkdir()
    settings = {"data": {"sources": [str(data)]}, "retention": {"keep_generations": keep}}
    recipe = recipe_from_json(tiny.SETTINGS | settings)
    with using(objects):
        for night in range(nights):
            (data / f"{night:05d}").write_bytes(random.Random(night).randbytes(1000))
            calls, began = objects.calls, time.process_time()
            sparring.run(recipe, objects.uri)
            seconds = time.process_time() - began
            yield Night(objects.calls - calls, seconds, sum(map(len, objects.data.values())))


def calls_of_commands(objects: Memory) -> tuple[int, ...]:
    """Of `status` and of `report`."""
    counts = []
    for command in (line_status, render_report):
        before = objects.calls
        command(Line(Store(objects), "tiny"))
        counts.append(objects.calls - before)
    return tuple(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--keep", type=int, default=10, help="retention; 0 for none")
    options, objects, nights = parser.parse_args(), Memory(), []
    shown = {10, *range(0, options.nights + 1, max(options.nights // 5, 1))}
    print("night  calls  most so far  status  report  CPU s  store MB  kB a night")
    with tempfile.TemporaryDirectory(prefix="sparring-nights-") as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        tiny.install(Path(folder))
        for night in live(objects, Path(folder), options.nights, options.keep or None):
            nights.append(night)
            if len(nights) in shown:
                status, report = calls_of_commands(objects)
                most = max(each.calls for each in nights)
                print(
                    f"{len(nights):5}{night.calls:7}{most:13}{status:8}{report:8}"
                    f"{night.seconds:7.2f}{night.size / 1e6:10.1f}"
                    f"{night.size / 1e3 / len(nights):12.1f}",
                    flush=True,
                )
    problems = verify(Line(Store(objects), "tiny")).problems
    ratio = max(each.calls for each in nights[9:]) / nights[9].calls
    print(f"the costliest night made {ratio:.2f} times the calls of night 10")
    print(f"verify: {problems or 'no problems'}")
    sys.exit(bool(problems) or ratio > 1.5 or calls_of_commands(objects)[0] > 30)


if __name__ == "__main__":
    main()
