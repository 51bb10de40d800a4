"""python -m benchmarks.speed [MEASURE ...] [--rounds 3] [--json FILE] [--beside CHECKOUT]"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import tables
from benchmarks.speed import beside
from benchmarks.speed.harness import Row, cores
from sparring.common.user_cache import compilation_cache
from sparring.reporting.units import number

MEASURES = ("selfplay", "strength", "learning", "ppo", "overhead", "startup")


def beside_peers(measures: list[str], rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="sparring-") as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # So that the first compilation is a cold one.
        os.environ.update(compilation_cache())
        for name in measures or MEASURES:
            yield from importlib.import_module(f"benchmarks.speed.{name}").rows(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--rounds", type=int, default=3, help="repeats, or seeds")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), metavar="FILE")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help=beside.__doc__)
    arguments = parser.parse_args()
    other, rounds = arguments.beside, arguments.rounds
    known = (*MEASURES, "smoke") if other else MEASURES
    if unknown := set(arguments.measures) - set(known):
        parser.error(f"there is no measure {min(unknown)!r}. Choose from {', '.join(known)}")
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    if other and not (other / beside.PYTHON).exists():
        parser.error(f"{other} has no {beside.PYTHON}. Run `make install` there")

    if other:
        rows = beside.rows(other.resolve(), arguments.measures, rounds)
    else:
        rows = beside_peers(arguments.measures, rounds)
    tables.header("Measure", "Sparring", str(other or "Peer"), "Ratio (least to most)")
    summaries = []
    for row in rows:
        summaries.append(found := row.summary())
        ratio = "{:.2f} ({:.2f} to {:.2f})".format(found["ratio"], *found["spread"])
        tables.row(row.measure, number(median(row.ours)), number(median(row.peer)), ratio)
        if row.details:
            print(json.dumps(row.details), file=sys.stderr, flush=True)
        arguments.json.write_text(json.dumps({"cores": len(cores()), "rows": summaries}))


if __name__ == "__main__":
    main()
