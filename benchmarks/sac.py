"""What `method: sac` learns with its defaults, and how it compares.

    python -m benchmarks.sac online [--env ID] [--seed N] [KEY=VALUE]
    python -m benchmarks.sac race --learner sparring --learner sbx --learner sb3 --peers PYTHON
    python -m benchmarks.sac logs --learner sparring --learner iql --learner cloning --peers PYTHON
    python -m benchmarks.sac head-start

`online` spends a fixed budget. `race` times the way from a command to a given return. `logs` learns
from a middling controller's logs alone, and `head-start` counts the steps to a given return with
those logs and without them. Each of Sparring's figures is of one `sparring run` with an empty
compilation cache, whose checkpoint is then served on seeds that no step has seen.

This needs `pip install box2d mujoco imageio 'minari[create,hdf5]'`. PYTHON needs the same, and
`sbx-rl`, `stable-baselines3` or `d3rlpy`. For equal cores, start the benchmark under `taskset`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import sparring
from benchmarks import sac_logs, sac_peers
from benchmarks.tables import header, row

BUDGETS = {
    "Pendulum-v1": 10_000,
    "CartPole-v1": 30_000,
    "LunarLander-v3": 150_000,
    "Hopper-v5": 100_000,
}
GOALS = {
    "Pendulum-v1": (-200, 500),
    "Hopper-v5": (1500, 10_000),
    "LunarLanderContinuous-v3": (200, 5000),
}
"""The return to reach, and the steps between two looks."""
ENVIRONMENTS = {
    "online": list(BUDGETS),
    "race": ["Pendulum-v1", "Hopper-v5"],
    "logs": list(sac_logs.STEPS),
    "head-start": ["Pendulum-v1", "LunarLanderContinuous-v3"],
}
EPISODES, EPISODES_A_LOOK = 100, 20
Result = dict[str, float]


def timed(command: list[str], **options) -> tuple[bytes, Result]:
    started, before = time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout
    return output, {"seconds": time.perf_counter() - started, "cpu": sum(os.times()[2:4]) - before}


def ours(env_id: str, steps: int, overrides: list[str], episodes: int = EPISODES) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        recipe = {"method": "sac", "env": {"id": env_id}, "train": {"env_steps": steps}}
        Path(folder, "agent.yaml").write_text(json.dumps(recipe))
        command = [sys.executable, "-m", "sparring", "run", "agent.yaml", *overrides, "--json"]
        places = {"XDG_CACHE_HOME": f"{folder}/cache", "SPARRING_STORE": f"{folder}/store"}
        _, times = timed(command, cwd=folder, env=os.environ | places)
        agent = sparring.load_policy("agent@1", places["SPARRING_STORE"])
        return {"steps": steps, "return": sac_peers.mean_return(agent, env_id, episodes)} | times


def ours_to_the_goal(given: argparse.Namespace, env_id: str, overrides: list[str]) -> Result:
    """The run with the smallest budget that reaches the goal. Each budget starts from nothing."""
    goal, stride = GOALS[env_id]
    for steps in count(given.first or stride, stride):
        result = ours(env_id, steps, overrides, EPISODES_A_LOOK)
        if result["return"] >= goal or result["cpu"] > given.limit:
            break
        print(f"{steps:,} steps return {result['return']:,.0f}.", file=sys.stderr)
    return result


def peer(python: str, *arguments) -> Result:
    output, times = timed([python, sac_peers.__file__, json.dumps(arguments)])
    result = json.loads(output.splitlines()[-1])
    looking = result.pop("looking", (0, 0))
    return result | {name: times[name] - each for name, each in zip(times, looking, strict=True)}


def measure(given: argparse.Namespace, env_id: str, seed: int) -> Iterator[tuple[str, Result]]:
    overrides = [f"seed={seed}", *given.overrides]
    if given.task == "online":
        yield "sparring", ours(env_id, BUDGETS[env_id], overrides)
    elif given.task == "race":
        for name in given.learner:
            if name == "sparring":
                yield name, ours_to_the_goal(given, env_id, overrides)
            else:
                arguments = name, env_id, seed, *GOALS[env_id], EPISODES_A_LOOK, given.limit
                yield name, peer(given.peers, "race", *arguments)
    else:
        with tempfile.TemporaryDirectory() as folder:
            dataset, score = sac_logs.write(env_id, seed, Path(folder))
            yield "the controller", {"return": score}
            with_logs = [*overrides, f"data.sources={dataset}"]
            if given.task == "head-start":
                yield "with logs", ours_to_the_goal(given, env_id, with_logs)
                yield "without", ours_to_the_goal(given, env_id, overrides)
                return
            for name in given.learner:
                if name == "sparring":
                    yield name, ours(env_id, 0, with_logs)
                elif (name, env_id) != ("iql", "CartPole-v1"):  # Its IQL takes no choices.
                    arguments = name, env_id, seed, str(dataset), EPISODES
                    yield name, peer(given.peers, "offline", *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=ENVIRONMENTS)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--env", action="append")
    parser.add_argument(
        "--seed", action="append", type=int, help="By default five, for Hopper three."
    )
    parser.add_argument("--learner", action="append")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--first", type=int, help="The smallest budget that Sparring tries.")
    parser.add_argument("--limit", type=int, default=3600, help="CPU seconds to reach the goal.")
    given = parser.parse_intermixed_args()
    given.learner = given.learner or ["sparring"]
    peers = {"race": ["sbx", "sb3"], "logs": ["iql", "cloning"]}.get(given.task, [])
    known = ["sparring", *peers, *ENVIRONMENTS[given.task]]
    if unknown := {*given.learner, *(given.env or ())} - set(known):
        parser.error(f"{given.task} has no {min(unknown)}. It has: {', '.join(known)}")

    def show(env_id: str, name: str, seed: object, result: Result) -> None:
        keys = "steps", "return", "seconds", "cpu"
        row(env_id, name, str(seed), *(f"{result[k]:,.0f}" if k in result else "" for k in keys))

    header("Environment", "Learner", "Seed", "Steps", "Return", "Seconds", "CPU seconds")
    for env_id in given.env or ENVIRONMENTS[given.task]:
        results: dict[str, list[Result]] = {}
        for seed in given.seed or range(3 if env_id == "Hopper-v5" else 5):
            for name, result in measure(given, env_id, seed):
                results.setdefault(name, []).append(result)
                show(env_id, name, seed, result)
        for name, each in results.items():
            medians = {key: statistics.median(run[key] for run in each) for key in each[0]}
            show(env_id, name, f"median of {len(each)}", medians)


if __name__ == "__main__":
    main()
