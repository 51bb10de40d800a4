"""Snake at the published size, for as long as time allows.

    python -m benchmarks.metagradient_snake --store DIR [--minutes 60] [dotted.key=value ...]

Each turn is one `sparring run` on the same line, so the command goes on where it stopped.
"""

import argparse
import os
import time
from typing import Any

import sparring

RECIPE = "meta-snake-published"
TURN = 730
PUBLISHED_UPDATES = 29_200


def turn(store: str, overrides: list[str]) -> dict[str, Any]:
    settings = ["generations=1", f"train.steps={TURN}", "cpu_devices=auto", *overrides]
    before = os.times()
    status = sparring.run(sparring.load_recipe(RECIPE, settings), store)
    after, last = os.times(), status["generations"][-1]
    cpu = sum(after[2:4]) - sum(before[2:4])
    print(
        f"{last['updates']} updates: return {last['scores']['return']:.1f}; this turn took "
        f"{after.elapsed - before.elapsed:.0f} s, and {cpu:.0f} s of CPU",
        flush=True,
    )
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--store", required=True)
    parser.add_argument("--minutes", type=float, default=60, help="start no turn after this")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    while True:
        status = turn(arguments.store, arguments.overrides)
        if status["generations"][-1]["updates"] >= PUBLISHED_UPDATES or time.monotonic() > deadline:
            break


if __name__ == "__main__":
    main()
