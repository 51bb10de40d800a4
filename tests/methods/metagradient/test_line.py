"""The method in the loop. For four devices, this file runs itself in another process."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import sparring
from sparring.learner.checkpoint import read_arrays
from sparring.loop.generation import open_generation
from sparring.loop.stages.train import train
from sparring.recipe.loading import load_recipe
from sparring.store.generations import read_rows
from tests.support import ROOT
from tests.support.loop import run_generations, start

OVERRIDES = [
    "env.size=2",
    "model={channels: 4, actor: {hidden: [8], discount_embedding: 2}, critic: {hidden: [8]}}",
    "algorithm.normalize_advantages=true",
    "meta={learn: [discount, entropy_weight], optimizer: sgd, learning_rate: 50, clip_norm: null}",
    "train={steps: 3, batch_size: 16, log_every: 1, optimizer: sgd, learning_rate: 0.3}",
    "evaluate={pairs: 8, gate: {pairs: 8, batch: 8}, max_steps: 20}",
]


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return run_generations(load_recipe("meta-snake", OVERRIDES), tmp_path_factory.mktemp("s"), 2)


def logged(line, generation):
    lines = line.store.read(line.manifest(generation, "train"), "metrics.jsonl").splitlines()
    return [json.loads(row) for row in lines]


def arrays(line, generation):
    return read_arrays(line.store, line.manifest(generation, "train"))


@pytest.mark.slow
def test_hyper_parameters_are_logged_from_the_start_and_go_on_across_generations(line):
    first, second = logged(line, 1), logged(line, 2)
    assert first[0]["update"] == 0
    assert first[0]["hyper/discount"] == pytest.approx(0.8)
    assert first[0]["hyper/entropy_weight"] == pytest.approx(0.01)
    assert {"meta_gradient/discount", "outer_advantage", "outer_value_loss"} <= set(first[0])
    stored = 1 / (1 + np.exp(-arrays(line, 1)["extra/hyper/discount"]))
    assert abs(stored - 0.8) > 1e-3
    assert second[0]["hyper/discount"] == pytest.approx(stored)


@pytest.mark.slow
def test_both_policies_are_scored(line):
    for row in read_rows(line, line.registry()):
        assert set(row.scores) == {"return", "length", "sampled_return", "sampled_length"}


@pytest.mark.slow
def test_a_conditioned_actor_is_served_with_the_discount_that_it_has_reached(line):
    stored = arrays(line, 2)
    reached = 1 / (1 + np.exp(-stored["extra/hyper/discount"]))
    assert stored["params/discount"] == pytest.approx(reached)
    policy = sparring.load_policy("meta-snake@2", store=line.store.uri)
    assert policy.params["discount"] == pytest.approx(reached)


@pytest.mark.slow
def test_four_devices_average_both_gradients(line, tmp_path):
    command = [sys.executable, "-m", "tests.methods.metagradient.test_line", tmp_path]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, cwd=ROOT, check=True)
    four = np.load(tmp_path / "four.npz")
    for name, array in arrays(line, 1).items():
        np.testing.assert_allclose(four[name], array, atol=1e-4, err_msg=name)


if __name__ == "__main__":
    work = open_generation(start(load_recipe("meta-snake", OVERRIDES), f"{sys.argv[1]}/store"), 0)
    assert train(work).summary["devices"] == 4
    np.savez(f"{sys.argv[1]}/four.npz", **arrays(work.line, 1))
