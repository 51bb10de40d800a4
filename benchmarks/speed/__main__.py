"""python -m benchmarks.speed [MEASURE ...] [--rounds 3] [--json FILE]"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.speed.harness import cores
from sparring.reporting.units import number
from sparring.user_cache import compilation_cache

MEASURES = ("selfplay", "strength", "learning", "ppo", "overhead", "startup")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--rounds", type=int, default=3, help="repeats, or seeds")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"there is no measure {min(unknown)!r}. Choose from {', '.join(MEASURES)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    rows = []
    print("| Measure | Sparring | Peer | Ratio (least to most) | Target | Met |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    with tempfile.TemporaryDirectory(prefix="sparring-") as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # So that the first compilation is a cold one.
        os.environ.update(compilation_cache())
        for name in arguments.measures or MEASURES:
            for row in importlib.import_module(f"benchmarks.speed.{name}").rows(arguments.rounds):
                rows.append(found := row.summary())
                sides = " | ".join(number(median(found[side])) for side in ("ours", "peer"))
                ratio = "{:.2f} ({:.2f} to {:.2f})".format(found["ratio"], *found["spread"])
                met = "yes" if found["met"] else "no"
                print(f"| {row.measure} | {sides} | {ratio} | {found['target']} | {met} |")
                print(f"{name}: {json.dumps(row.details)}", file=sys.stderr, flush=True)
                arguments.json.write_text(json.dumps({"cores": len(cores()), "rows": rows}))


if __name__ == "__main__":
    main()
