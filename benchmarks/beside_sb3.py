"""PPO on Gymnasium's CartPole beside Stable-Baselines3, on one core, the two taking turns:

    python -m benchmarks.beside_sb3 PYTHON_WITH_SB3

Both train 40,960 steps with like settings, and score 48 greedy episodes. Sparring also scores the
untrained agent, plays the gate, stores both and writes a report. Its first run compiles.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tables import header, row
from sparring.store.store import Store

SHARED = {
    "env": {"name": "gymnasium", "id": "CartPole-v1"},
    "train": {"steps": 40, "batch_size": 16, "learning_rate": 0.002, "log_every": 5},
    "evaluate": {"actions": "greedy", "pairs": 48, "gate": {"pairs": 48, "batch": 16}},
}
ALGORITHM = {"rollout": 64, "chunk": 1, "epochs": 4, "minibatches": 4}
ALGORITHM |= {"entropy_weight": 0.003, "reward_scale": 0.05}
METHODS = {
    "ppo": {
        "model": {"normalize_observations": False},
        "algorithm": ALGORITHM | {"normalize_returns": False},
    },
    "memory": {"model": {"kind": "none", "width": 64, "readout_width": 64}, "algorithm": ALGORITHM},
}


def timed(command: list[str], **options) -> tuple[dict, dict[str, float]]:
    started, before = time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout
    seconds = {"wall": time.perf_counter() - started, "cpu": sum(os.times()[2:4]) - before}
    return json.loads(output), seconds


def ours(method: str, seed: int, cache: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cp.yaml").write_text(
            json.dumps({"method": method} | SHARED | METHODS[method])
        )
        command = [sys.executable, "-m", "sparring", "run", "cp.yaml", f"seed={seed}", "--json"]
        env = os.environ | {"XDG_CACHE_HOME": cache, "SPARRING_STORE": f"{folder}/store"}
        status, seconds = timed(command, cwd=folder, env=env)
        store = Store.open(f"{folder}/store")
        log = store.read(store.manifest("cp/000001/train"), "metrics.jsonl").splitlines()
    rates = [each["time/steps_per_second"] for each in map(json.loads, log) if each["update"] > 5]
    score = status["generations"][-1]["scores"]["return"]
    return {"rate": statistics.harmonic_mean(rates), "return": score} | seconds


def peer(python: str, seed: int) -> dict[str, float]:
    result, seconds = timed([python, str(Path(__file__).with_name("sb3_peer.py")), str(seed)])
    return result | seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--method", choices=METHODS, default="ppo")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as cache:
        runs = {
            "Sparring, first run": [ours(arguments.method, 0, cache)],
            "Sparring": [],
            "SB3": [],
        }
        for seed in range(1, arguments.seeds + 1):
            runs["SB3"].append(peer(arguments.python, seed))
            runs["Sparring"].append(ours(arguments.method, seed, cache))
    header("Medians", "Steps a second", "Command to result, s", "CPU s", "Return")
    for name, each in runs.items():
        middle = {key: statistics.median(run[key] for run in each) for key in each[0]}
        seconds = f"{middle['wall']:.1f}", f"{middle['cpu']:.1f}"
        row(name, f"{middle['rate']:,.0f}", *seconds, f"{middle['return']:.0f}")
    for clock in ("wall", "cpu"):
        pairs = zip(runs["Sparring"], runs["SB3"], strict=True)
        ratios = sorted(one[clock] / other[clock] for one, other in pairs)
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"Sparring's {clock} time as a share of SB3's: {spread}")


if __name__ == "__main__":
    main()
