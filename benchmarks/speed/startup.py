"""How soon the light commands answer, beside importing the libraries that they avoid."""

import subprocess
import sys
import tempfile
import time

from benchmarks.speed.harness import Row

SPARRING = (sys.executable, "-m", "sparring")
COMMANDS = (["--help"], ["check", "go-small"], ["status", "go-small-smoke"])
_IMPORTS = (sys.executable, "-c", "import jax, flax, orbax.checkpoint, kfp")


def seconds(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def rows(rounds: int) -> list[Row]:
    found = [Row(f"Seconds for `sparring {c[0]}`", [], []) for c in COMMANDS]
    with tempfile.TemporaryDirectory() as store:
        seconds(*SPARRING, "run", "go-small", "--smoke", "--store", store)
        for _ in range(3 * rounds):
            imports = seconds(*_IMPORTS)
            for command, row in zip(COMMANDS, found, strict=True):
                row.ours.append(
                    seconds(*SPARRING, *command, *["--store", store] * (len(command) > 1))
                )
                row.peer.append(imports)
    return found
