"""PPO steps per second on CartPole: the real train stage beside rejax."""

import tempfile
import time
from functools import cache
from typing import Any

from benchmarks.speed.harness import Row, cores, process
from sparring.recipe.loading import load_recipe

STEPS = 2**20
ROLLOUT, EPOCHS, MINIBATCHES, WIDTH, RATE = 128, 4, 4, 64, 1e-3


def ours(environments: int) -> dict[str, float]:
    import json

    from sparring.learner.stopwatch import Stopwatch
    from sparring.loop.generation import open_generation
    from sparring.loop.stages.ingest import begin
    from sparring.loop.stages.train import train

    recipe = {
        "name": "ppo",
        "method": "memory",
        "env": {"name": "cartpole"},
        "model": {"kind": "none", "width": WIDTH, "readout_width": WIDTH},
        # Chunks of one step, so that minibatches are drawn step by step, as rejax draws them.
        "algorithm": {"rollout": ROLLOUT, "chunk": 1, "epochs": EPOCHS, "minibatches": MINIBATCHES},
        "train": {
            "steps": STEPS // (ROLLOUT * environments),
            "batch_size": environments,
            "learning_rate": RATE,
        },
    }
    with tempfile.TemporaryDirectory() as store:
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            print(json.dumps(recipe), file=file, flush=True)
            work = open_generation(begin(load_recipe(file.name), store, "benchmark"), 0)
        with Stopwatch() as watch:
            trained = train(work)
        log = [json.loads(line) for line in work.store.read(trained, "metrics.jsonl").splitlines()]
    return {
        "steps_per_s": STEPS / watch.working,
        "compile_seconds": watch.compiling,
        "return": [row["return"] for row in log if "return" in row][-1],
    }


@cache
def _rejax(environments: int) -> tuple[Any, Any, float]:
    import jax
    from rejax import PPO

    agent = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": (WIDTH, WIDTH), "activation": "relu"},
        num_envs=environments,
        num_steps=ROLLOUT,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        learning_rate=RATE,
        max_grad_norm=0.5,
        total_timesteps=STEPS,
        eval_freq=STEPS,
        skip_initial_evaluation=True,
    )
    started = time.perf_counter()
    untested = agent.replace(eval_callback=lambda *_: ())
    compiled = jax.jit(untested.train).lower(jax.random.key(0)).compile()
    return agent, compiled, time.perf_counter() - started


def peer(environments: int) -> dict[str, float]:
    import jax

    agent, compiled, compile_seconds = _rejax(environments)
    started = time.perf_counter()
    state, _ = jax.block_until_ready(compiled(jax.random.key(0)))
    seconds = time.perf_counter() - started
    returns = agent.eval_callback(agent, state, jax.random.key(1))[1]
    return {
        "steps_per_s": STEPS / seconds,
        "compile_seconds": compile_seconds,
        "return": float(returns.mean()),
    }


def rows(rounds: int) -> list[Row]:
    found = []
    with process(cores()) as first, process(cores()) as second:
        for environments in (4, 64):
            row = Row(f"PPO steps a second, {environments} environments", [], [])
            for _ in range(rounds):
                for pool, side, figures in ((first, ours, row.ours), (second, peer, row.peer)):
                    result = pool.submit(side, environments).result()
                    figures.append(result.pop("steps_per_s"))
                    row.details.setdefault(side.__name__, result)
            found.append(row)
    return found
