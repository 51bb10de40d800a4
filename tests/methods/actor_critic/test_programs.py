"""Trials share what is compiled only where it computes the same for them."""

from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest

from sparring.acting import bursts
from sparring.acting.episodes import EpisodeRunner
from sparring.common.seeds import Seed
from sparring.learner.trainer import Step
from sparring.methods.base import build_method
from sparring.recipe.loading import load_recipe
from tests.support.agents import random_params

NUMBERS = ["train.learning_rate=0.02"]
NUMBERS += [f"algorithm.{key}=0.5" for key in ("clip", "discount", "gae_lambda", "target_kl")]
ANNEALED = "algorithm.anneal={updates: 5, learning_rate: 0}"


def method(*overrides):
    given = {"name": "a", "method": "ppo", "env": {"name": "cartpole"}}
    return build_method(load_recipe(given, ["algorithm.target_kl=0.1", *overrides]))


def program(*overrides):
    return method(*overrides).trainer(None, Seed(0)).program


def test_equal_programs_are_traced_to_the_same_update():
    def traced(*overrides):
        built, key = method(*overrides), jax.random.key(0)
        trainer, state = built.trainer(None, Seed(1)), jax.eval_shape(built.initial_state, key)
        carry, step = jax.eval_shape(trainer.begin, state, key), Step(key, 0, trainer.numbers())
        return trainer.program, str(jax.make_jaxpr(trainer.update)(state, carry, None, step))

    assert traced() == traced("name=b", "seed=1", "generations=2", *NUMBERS)


@pytest.mark.parametrize(
    ("both", "change"),
    [
        ([], "algorithm.entropy_weight=0.5"),
        ([], "algorithm.target_kl=null"),
        ([], "env.time_limit=7"),
        ([ANNEALED], "train.learning_rate=0.02"),
        (["env={name: pair-association}"], "seed=1"),
    ],
)
def test_a_constant_of_the_update_makes_another_program(both, change):
    assert program(*both) != program(*both, change)


def test_bursts_play_the_episodes_of_single_steps(monkeypatch):
    monkeypatch.setattr(bursts, "_MOST_STEPS", 5)
    built = method("model.memory=gru", "model.memory_width=4", "model.hidden=[4]")
    policy, params = built.contest_policy(False), random_params(built.initial_state).params

    def played(policy, max_steps):
        with closing(EpisodeRunner(policy, built.test_env, 4, max_steps)) as runner:
            return runner.score(params, 7, Seed(0)), runner.cuts

    longest = int(played(policy, None)[0]["length"].max())
    for max_steps in (None, longest - 1):
        scores, cuts = played(policy, max_steps)
        assert bool(cuts) == bool(max_steps)
        np.testing.assert_equal((scores, cuts), played(replace(policy, program=None), max_steps))
