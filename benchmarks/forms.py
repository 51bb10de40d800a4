"""Trains on one easy task in many equivalent forms, and compares each with the plain form.

python -m benchmarks.forms [METHOD] [FORMS] [SEED]
"""

import sys
from contextlib import closing

import jax
import jax.numpy as jnp

from sparring.acting.episodes import EpisodeRunner
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.learner.trainer import Step
from sparring.methods.base import build_method
from sparring.recipe.loading import recipe_from_json
from tests.support import forms

UPDATES, TOLERANCE = 40, 0.05
MODELS = {"ppo": {"hidden": [32]}, "memory": {"kind": "none", "width": 32, "readout_width": 32}}


def learned(method_name: str, options: dict[str, str]) -> float:
    """The greedy return after training: 1 at best, and about 0.64 without looking."""
    recipe = recipe_from_json(
        {
            "name": "forms",
            "method": method_name,
            "env": {"id": "tests.support.forms:Task", "options": options},
            "model": MODELS[method_name],
            "algorithm": {"rollout": 16, "epochs": 4, "minibatches": 2, "entropy_weight": 0},
            "train": {"steps": UPDATES, "batch_size": 8, "learning_rate": 0.005},
        }
    )
    recipe.try_out()
    method, key = build_method(recipe), jax.random.key(0)
    state, trainer = jax.jit(method.initial_state)(key), method.trainer(None, Seed(0))
    with closing(trainer):
        carry, update = trainer.begin(state, key), jax.jit(trainer.update)
        for count in range(UPDATES):
            step = Step(key=jax.random.key(count), count=jnp.int32(count))
            state, carry, _ = update(state, carry, trainer.batch(count, range(8), state), step)
    with closing(EpisodeRunner(method.acting(True), method.env, 8, 1)) as runner:
        return float(runner.score(state.params, 64, Seed(1))["return"].mean())


def main(method: str = "ppo", count: str = "13", seed: str = "0") -> int:
    plain, worst = learned(method, {}), 1.0
    print(f"{plain:.3f}  the plain form")
    for options in forms.draw(int(seed), int(count)):
        try:
            score = learned(method, options)
        except InputError as error:
            print(f"refused  {options}: {error}")
        else:
            worst = min(worst, score)
            print(f"{score:.3f}  {options}", flush=True)
    return int(worst < plain - TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
