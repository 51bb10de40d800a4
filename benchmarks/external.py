"""python -m benchmarks.external: what a generation of `method: external` costs beyond its commands.

The commands of `init --template external` are wrapped in a shell that notes when each begins and
ends. All else between the start and the end of `sparring run` is Sparring's.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import tables
from sparring.tools.projects import write_project

ROUNDS, GENERATIONS = 3, 6
SMALL = ["params.rounds=1", "params.population=4", "evaluate.gate.pairs=40"]


def beyond_commands(generations: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        recipe, notes = write_project(Path(folder, "demo"), "external")["recipe"], Path(folder, "t")
        note = f'echo "$EPOCHREALTIME" >>{notes}'
        timed = [
            f"{key}.command={json.dumps(['bash', '-ec', f'{note}; python {script}; {note}'])}"
            for key, script in (("train", "train.py"), ("evaluate", "score.py"))
        ]
        command = [sys.executable, "-m", "sparring", "run", recipe, f"generations={generations}"]
        started = time.perf_counter()
        subprocess.run([*command, *timed, *SMALL], cwd=folder, check=True, capture_output=True)
        whole = time.perf_counter() - started
        moments = [float(each.replace(",", ".")) for each in notes.read_text().split()]
    return whole - (sum(moments[1::2]) - sum(moments[::2]))


def main() -> None:
    runs = [(beyond_commands(1), beyond_commands(GENERATIONS)) for _ in range(ROUNDS)]
    tables.header("Seconds beyond the commands", "Median", "Each round")
    for title, values in {
        "A run of one generation, with start-up and report": [one for one, _ in runs],
        "Each further generation": [(many - one) / (GENERATIONS - 1) for one, many in runs],
    }.items():
        tables.row(title, f"{median(values):.2f}", tables.listed(values))


if __name__ == "__main__":
    main()
