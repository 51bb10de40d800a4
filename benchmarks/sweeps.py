"""Sweeps of PPO on the compiled CartPole: `python -m benchmarks.sweeps cost|population`.

`cost` times 15 trials beside 15 `sparring run` commands; both sides start with nothing compiled.
`population` sets four members beside the same four settings left alone, from too low rates.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.tables import header, row

RATES = [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
RECIPE = {"method": "ppo", "env": {"name": "cartpole"}}


def sparring(folder: Path, *arguments: str) -> Any:
    command = [sys.executable, "-m", "sparring", *arguments, "--json"]
    env = os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "SPARRING_STORE": "store"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def project(folder: Path, steps: int, **more: Any) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "r.yaml").write_text(json.dumps(RECIPE | {"train": {"env_steps": steps}} | more))
    return folder


def outcome(status: Any) -> tuple[str, dict[str, float]]:
    last = status["generations"][-1]
    return last["params_sha256"], last["scores"]


def cost(scratch: Path) -> None:
    sweep = {"settings": {"train.learning_rate": RATES}, "seeds": 3}
    began = time.monotonic()
    found = sparring(project(scratch / "sweep", 40_000, sweep=sweep), "sweep", "r.yaml")
    swept, alone = time.monotonic() - began, []
    for index, trial in enumerate(found["trials"]):
        rate = f"train.learning_rate={trial['settings']['train.learning_rate']}"
        given = "r.yaml", f"name=n{index}", f"seed={trial['seed']}", rate
        alone.append(outcome(sparring(project(scratch / "loop", 40_000), "run", *given)))
    looped = time.monotonic() - began - swept
    lines = [trial["line"] for trial in found["trials"]]
    same = alone == [outcome(sparring(scratch / "sweep", "status", line)) for line in lines]
    header("15 trials and 6 to confirm, s", "15 runs, s", "Ratio", "Equal weights and scores")
    row(f"{swept:.0f}", f"{looped:.0f}", f"{swept / looped:.2f}", same)


def population(scratch: Path) -> None:
    header("Seed", "Population", "Random search")
    for seed in range(5):
        sweep = {"settings": {"train.learning_rate": {"log_uniform": [3e-6, 3e-5]}}}
        sweep |= {"trials": 4, "seeds": 1, "fresh_seeds": 2}
        best = []
        for strategy in ("population", "random"):
            given = {"name": f"{strategy}{seed}", "seed": seed, "generations": 4}
            project(scratch, 20_000, sweep=sweep | {"strategy": strategy}, **given)
            best.append(sparring(scratch, "sweep", "r.yaml")["best"]["reference"])
        places = sparring(scratch, "compare", *best)["ranking"]
        scores = {place["reference"]: place["score"] for place in places}
        row(seed, *(f"{scores[reference]:.0f}" for reference in best))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["cost", "population"])
    with tempfile.TemporaryDirectory() as folder:
        {"cost": cost, "population": population}[parser.parse_args().which](Path(folder))
