"""The memory agents side by side: python -m benchmarks.memory TABLE [KEY=VALUE]...

tmaze   every model learns `memory-tmaze`
cost    every model at its published size: time to act, and numbers kept for each agent
NAME    the recipe `memory-NAME`, with its memory and without

Learning goes through the real stages, called in this process.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import sparring
from benchmarks.tables import header, listed, row
from sparring.common.user_cache import compilation_cache

KINDS = ["agalite", "galite", "gtrxl", "lstm", "gru", "none"]
PUBLISHED = {
    "AGaLiTe, η = 4, r = 2": [],
    "GaLiTe, η = 2": ["model.kind=galite", "model.expansion=2"],
    "GTrXL, M = 128": ["model.kind=gtrxl", "model.window=128"],
    "GTrXL, M = 256": ["model.kind=gtrxl", "model.window=256"],
    "LSTM, 600": ["model.kind=lstm", "model.layers=1", "model.width=600"],
    "GRU, 680": ["model.kind=gru", "model.layers=1", "model.width=680"],
}


def cpu_seconds(step: Callable[[Any], Any], carry: Any, calls: int) -> float:
    """Of one call, after a first that compiles. Threads that work side by side are added up."""
    import jax

    carry = jax.block_until_ready(step(carry))
    started = time.process_time()
    for _ in range(calls):
        carry = step(carry)
    jax.block_until_ready(carry)
    return (time.process_time() - started) / calls


def count(tree: Any) -> str:
    import jax

    return f"{sum(leaf.size for leaf in jax.tree.leaves(tree)):,}"


def final_score(name: str, kind: str, seed: int, overrides: Sequence[str] = ()) -> float:
    """Of the last checkpoint, after all the recipe's updates in one generation."""
    whole = sparring.load_recipe(name, overrides)
    once = [f"train.steps={whole.generations * whole.train.steps}", "generations=1"]
    recipe = sparring.load_recipe(name, [*overrides, f"model.kind={kind}", f"seed={seed}", *once])
    with tempfile.TemporaryDirectory() as store:
        scores = sparring.run(recipe, store)["generations"][-1]["scores"]
    return scores[recipe.evaluate.gate.score or recipe.env.score]


def tmaze(kinds: list[str], seeds: int) -> None:
    import jax

    from sparring.learner.trainer import Step
    from sparring.methods.base import build_method

    def measure(kind: str) -> None:
        method = build_method(sparring.load_recipe("memory-tmaze", [f"model.kind={kind}"]))
        key = jax.random.key(0)
        state, trainer = jax.jit(method.initial_state)(key), method.trainer(None, None)
        step = Step(key, 0, trainer.numbers())
        update = jax.jit(lambda both: trainer.update(*both, None, step)[:2])
        seconds = cpu_seconds(update, (state, trainer.begin(state, key)), 50)
        steps = method.recipe.train.batch_size * method.recipe.algorithm.rollout
        successes = listed(final_score("memory-tmaze", kind, seed) for seed in range(seeds))
        memory = method.learner.network.initial_memory(1)
        row(
            kind,
            successes,
            f"{round(steps / seconds, -3):,.0f}",
            count(memory),
            count(state.params),
        )

    header("Model", "Success, by seed", "Training steps a CPU second", "State size", "Parameters")
    for kind in kinds:
        measure(kind)


def cost() -> None:
    import jax
    import numpy as np

    from sparring.methods.base import build_method

    def measure(name: str, overrides: list[str]) -> None:
        method = build_method(sparring.load_recipe("memory-tmaze-long", overrides))
        key, policy, agents = jax.random.key(0), method.policy(), method.recipe.train.batch_size
        generator = np.random.default_rng(0)
        params = jax.tree.map(
            lambda leaf: jax.device_put(0.05 * generator.standard_normal(leaf.shape, np.float32)),
            jax.eval_shape(method.initial_state, key).params,
        )
        act, seen = jax.jit(policy.act), np.ones((agents, *policy.observation.shape), np.float32)
        start = policy.initial_carry(agents)
        seconds = cpu_seconds(lambda carry: act(params, carry, seen, key)[1], start, 200)
        row(name, f"{1000 * seconds:.1f}", count(policy.initial_carry(1)), count(params))

    header("Model", "CPU milliseconds for a step of 8 agents", "State size", "Parameters")
    for name, overrides in PUBLISHED.items():
        measure(name, overrides)


def compare(name: str, kinds: list[str] | None, seeds: int, overrides: list[str]) -> None:
    recipe = sparring.load_recipe(name, overrides)
    header("Model", f"`{recipe.evaluate.gate.score or recipe.env.score}`, by seed", "Seconds each")
    for kind in kinds or [recipe.model.kind, "none"]:
        started = time.monotonic()
        scores = listed(final_score(name, kind, seed, overrides) for seed in range(seeds))
        row(kind, scores, f"{(time.monotonic() - started) / seeds:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--models", nargs="+", choices=KINDS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.update(compilation_cache())
    if arguments.table == "tmaze":
        tmaze(arguments.models or KINDS, arguments.seeds)
    elif arguments.table == "cost":
        cost()
    else:
        compare(f"memory-{arguments.table}", arguments.models, arguments.seeds, arguments.overrides)


if __name__ == "__main__":
    main()
