"""Times a recipe here and in each layout on a cluster, and compares the bits.

python -m benchmarks.layouts --profile FILE --store s3://BUCKET/PREFIX [RECIPE] [KEY=VALUE]...

The times compare only if the cluster runs on this machine's cores. Every run starts cold.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from typing import Any

from benchmarks import tables

LAYOUTS = ("auto", "run", "generation", "stage")
PARTS = ("waiting", "starting", "compiling", "working")


def sparring(*arguments: str) -> Any:
    command = [sys.executable, "-m", "sparring", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("recipe", nargs="*", default=["go-small"])
    parser.add_argument("--profile", required=True)
    parser.add_argument("--store", required=True)
    parser.add_argument("--pack", action="append", choices=LAYOUTS, help="default: all")
    given = parser.parse_args()
    tables.header("Where", "Seconds", "Longer by", *map(str.capitalize, PARTS), "Bits")
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        here = 0.0
        for pack in (None, *(given.pack or LAYOUTS)):
            where = ["--store", f"{given.store}/{uuid.uuid4().hex}" if pack else f"{scratch}/store"]
            cluster = [f"cluster.pack={pack}", "--profile", given.profile, "--wait"] if pack else []
            began = time.monotonic()
            line = sparring("submit" if pack else "run", *given.recipe, *cluster, *where)["line"]
            took = time.monotonic() - began
            status = sparring("status", line, *where)
            here = here or took
            seconds = [took, took - here, *(status["last_run"]["seconds"][part] for part in PARTS)]
            bits = status["generations"][-1]["params_sha256"][:12]
            name = f"`cluster.pack={pack}`" if pack else "`sparring run`"
            tables.row(name, *(f"{each:.0f}" for each in seconds), bits)


if __name__ == "__main__":
    main()
