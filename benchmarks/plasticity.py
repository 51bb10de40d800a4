"""Plastic networks beside an LSTM on three memory tasks: python -m benchmarks.plasticity

Each cell makes all of its recipe's updates in this process, then plays greedily in the test
environment. Seeds share their stimuli, and so one compiled program; they differ in the first
weights and in every episode.

With --omniglot, the tasks are the paper's: its stimuli, sizes and updates.
"""

import argparse
import os
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

import sparring
from benchmarks.tables import header, listed, row
from sparring.common.seeds import Seed
from sparring.common.user_cache import compilation_cache

TASKS = {"pairs": "plasticity-online", "match": "plasticity-match", "maze": "plasticity-maze"}
AGENTS = {
    "online": [],
    "episodic": ["algorithm.mode=episodic"],
    "lstm": ["algorithm.mode=episodic", "model.kind=lstm"],
    "cleared": ["model.reset=step"],
}
PUBLISHED = {
    "pairs": ["env.pairs=6", "generations=8"],
    "match": ["env.random_delay=true"],
    "maze": [],
}


def omniglot(folder: Path, scratch: str) -> list[str]:
    """The overrides that use a folder with one array [drawings, dimensions] for each class."""
    table = f"{scratch}/omniglot.npy"
    np.save(table, np.stack([np.load(each) for each in sorted(folder.glob("*.npy"))]))
    return ["env.stimuli=embeddings", f"env.embeddings={table}"]


def successes(name: str, overrides: list[str], seeds: int) -> list[float]:
    import jax

    from sparring.arena.referees import Contestant
    from sparring.learner.devices import training_mesh
    from sparring.learner.sharded import ShardedTrainer
    from sparring.methods.base import build_method

    recipe = sparring.load_recipe(name, overrides)
    method, updates = build_method(recipe), recipe.generations * recipe.train.steps
    initial_state = jax.jit(method.initial_state)
    states = [initial_state(Seed(seed, "initial").key()) for seed in range(seeds)]
    trainer = ShardedTrainer(
        method.trainer(None, None), recipe.train, training_mesh(recipe.train), states[0], Seed(0)
    )
    referee, found = method.referee(None), []
    for seed, first in enumerate(states):
        state, carry = trainer.place(first, None)
        for count in range(updates):
            state, carry, _ = trainer.update(state, carry, None, seed * updates + count, count)
        agent = Contestant(name, trainer.to_host(state).params)
        scores = referee.run(agent, recipe.evaluate.pairs, Seed(seed, "test"))
        found.append(float(scores["success"].mean()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--omniglot", type=Path, help="omniglot_proto_emb/test_set in TSP")
    arguments = parser.parse_args()
    os.environ.update(compilation_cache())
    header("Task", "Agent", "`success`, by seed", "CPU seconds for all seeds")
    with tempfile.TemporaryDirectory() as scratch:
        stimuli = omniglot(arguments.omniglot, scratch) if arguments.omniglot else []
        for task, agent in product(arguments.tasks, arguments.agents):
            started = time.process_time()
            paper = stimuli + PUBLISHED[task] if stimuli else []
            overrides = paper + AGENTS[agent] + arguments.overrides
            found = successes(TASKS[task], overrides, arguments.seeds)
            row(task, agent, listed(found), f"{time.process_time() - started:.0f}")


if __name__ == "__main__":
    main()
