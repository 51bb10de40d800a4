"""The real train stage on two processes, against the same stage on one device."""

import numpy as np
import pytest

from benchmarks.chaos_go import RECIPE
from sparring.learner.checkpoint import read_arrays
from sparring.loop.generation import open_generation
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.train import train
from sparring.recipe.loading import load_recipe

# A snapshot ends a row of metrics, so none may come by the clock.
SMALL = ["collect.episodes=4", "collect.shards=1", "train.steps=4", "train.checkpoint_seconds=1e6"]
# Adam would hide a gradient of the wrong size, such as a sum over hosts for their mean.
SGD = ["train.optimizer=sgd", "train.learning_rate=0.05", "train.warmup_steps=0"]


def trained(store, *overrides):
    run = begin(load_recipe(str(RECIPE), [*SMALL, *SGD, *overrides]), str(store), "run")
    work = open_generation(run, 0)
    manifest = train(work, run)
    before = read_arrays(work.store, run.line.manifest(0, "train"))
    after = read_arrays(work.store, manifest)
    names = [name for name in after if name.startswith("params")]
    return manifest, np.concatenate([(after[name] - before[name]).ravel() for name in names])


@pytest.mark.slow
def test_two_processes_make_the_update_of_one_device(tmp_path):
    alone, expected = trained(tmp_path / "one")
    together, update = trained(tmp_path / "two", "train.hosts=2", "train.shard_parameters=true")

    assert (alone.summary["devices"], together.summary["devices"]) == (1, 2)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(update, expected, rtol=0, atol=1e-6)
    assert together.summary["losses"] == pytest.approx(alone.summary["losses"], rel=1e-5)
