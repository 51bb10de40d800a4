"""One device against eight. Each count needs a process of its own, which runs this file."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from sparring.common.errors import TerminatedError
from sparring.learner.checkpoint import read_arrays
from sparring.loop.generation import open_generation
from sparring.loop.stages.train import train
from sparring.recipe.sections.training import Train
from tests.support import ROOT, sparring, sparring_json
from tests.support.loop import start, tiny_go
from tests.support.regression import Regression, loop_in

TRAIN = Train(steps=12, batch_size=32, learning_rate=0.05, shard_parameters=True, accumulate=2)
RECORDS = "(;SZ[5]RE[B+3];B[cc];W[bb];B[dd];W[bd])(;SZ[5]RE[W+R];B[aa];W[cc];B[ee])"


def regress(folder, stop_after=None):
    loop = loop_in(folder, Regression(TRAIN, noise=1), stop_after)
    try:
        w = loop.run().state.params["w"].tolist()
    except TerminatedError:
        w = None
    arrays = [loop.state.params["w"], *jax.tree.leaves(loop.state.opt_state), loop.carry["walk"]]
    return {
        "w": w,
        "pieces": [array.addressable_data(0).size / array.size for array in arrays if array.ndim],
    }


def train_go(folder, store):
    recipe = tiny_go(
        f"data.sources={folder}/games.sgf",
        "collect.episodes=0",
        "train.optimizer=sgd",
        "train.learning_rate=0.1",
        "train.shard_parameters=true",
    )
    work = open_generation(start(recipe, f"{folder}/{store}"), 0)
    manifest = train(work)
    arrays = read_arrays(work.store, manifest)
    flat = np.concatenate([array.ravel() for _, array in sorted(arrays.items())])
    before = read_arrays(work.store, work.line.manifest(0, "train"))
    moved = flat - np.concatenate([array.ravel() for _, array in sorted(before.items())])
    return {"devices": manifest.summary["devices"], "moved": moved.tolist()}


def on_eight(folder):
    return {
        "whole": regress(f"{folder}/whole"),
        "saved": regress(f"{folder}/from-eight", stop_after=5),
        "restored": regress(f"{folder}/from-one"),
        "go": train_go(folder, "eight"),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("devices")


@pytest.fixture(scope="module")
def eight(folder):
    (folder / "games.sgf").write_text(RECORDS)
    regress(folder / "from-one", stop_after=5)
    command = [sys.executable, "-m", "tests.learner.test_devices", folder]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


@pytest.mark.slow
def test_eight_devices_make_the_same_update_on_arrays_in_eight_pieces(folder, eight):
    one = regress(folder / "one")
    assert (set(one["pieces"]), set(eight["whole"]["pieces"])) == ({1}, {1 / 8})
    np.testing.assert_allclose(eight["whole"]["w"], one["w"], atol=1e-5)


@pytest.mark.slow
def test_a_checkpoint_restores_on_another_number_of_devices(folder, eight):
    assert eight["saved"]["w"] is None
    resumed = loop_in(folder / "from-eight", Regression(TRAIN, noise=1)).run()
    assert resumed.resumed_at == 5
    np.testing.assert_allclose(resumed.state.params["w"], eight["whole"]["w"], atol=1e-5)
    np.testing.assert_allclose(eight["restored"]["w"], eight["whole"]["w"], atol=1e-5)


@pytest.mark.slow
def test_the_train_stage_of_go_is_the_same_on_eight(folder, eight):
    one = train_go(folder, "one")
    assert (one["devices"], eight["go"]["devices"]) == (1, 8)
    assert np.count_nonzero(np.abs(one["moved"]) > 1e-3) > 20
    np.testing.assert_allclose(eight["go"]["moved"], one["moved"], atol=1e-5)


@pytest.mark.slow
def test_three_devices_run_a_smoke_test_but_refuse_the_real_batch(tmp_path):
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=3"
    three = {"XLA_FLAGS": flags, "JAX_NUM_CPU_DEVICES": "3"}
    refused = sparring("run", "go-small", "--store", tmp_path, env=three, code=2)
    assert "126 or 129" in refused.stderr
    assert not list(tmp_path.rglob("plan.json"))
    status = sparring_json("run", "go-small", "--smoke", "--store", tmp_path, env=three)
    assert status["generations"][1]["episodes"] == 4


if __name__ == "__main__":
    print(json.dumps(on_eight(sys.argv[1])))
