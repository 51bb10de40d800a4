"""What `sparring estimate` decides and says without a compiler."""

import os
from unittest import mock

import jax
import pytest

from sparring.learner.state import State
from sparring.recipe.loading import load_recipe
from sparring.tools.estimate import absent, stages
from tests.support import ROOT, in_process


@pytest.fixture(autouse=True)
def variables_are_put_back():
    with mock.patch.dict(os.environ):
        yield


def placed(recipe, profile=None, accelerator=None, chips=None):
    profile = profile and str(ROOT / f"k8s/profiles/{profile}.yaml")
    found = stages.places(load_recipe(recipe, profile=profile), accelerator, chips, ())
    return {each.stage: (each.card.name, each.hosts, each.each) for each in found}


@pytest.mark.parametrize(
    ("profile", "card", "chips"),
    [
        ("gke-gpu", "nvidia-l4", 1),
        ("gke-h100", "nvidia-h100", 1),
        ("gke-h100x8", "nvidia-h100", 8),
        ("gke-tpu", "tpu-v5e", 4),
        ("gke-tpu-v6e", "tpu-v6e", 4),
    ],
)
def test_a_profile_names_the_card(profile, card, chips):
    found = placed("goal-bridge", profile)
    assert (list(found), found["train"]) == (["train", "evaluate"], (card, 1, chips))


def test_the_options_win_over_the_recipe():
    assert placed("go-19x19-tpu", accelerator="nvidia-h100", chips=8) == {
        "collect": ("nvidia-h100", 1, 8),
        "train": ("nvidia-h100", 4, 8),
        "evaluate": ("nvidia-h100", 1, 8),
    }


@pytest.mark.parametrize(
    ("stage", "chips", "sharded", "said"),
    [
        ("train", 1, False, "80.0 GB"),
        ("train", 8, False, "80.0 GB"),
        ("train", 4, True, "20.0 GB"),
        ("train", 8, True, None),
        ("evaluate", 8, True, "20.0 GB"),
    ],
)
def test_no_smaller_batch_is_advised_if_the_weights_do_not_fit(stage, chips, sharded, said):
    weights = jax.ShapeDtypeStruct((50_000, 100_000), "float32")
    recipe = load_recipe("go-small", [f"train.shard_parameters={sharded}"])
    (place,) = stages.places(recipe, "nvidia-l4", chips, [stage])
    advice = stages._weights_too_large(State(weights, (weights, weights)), place, recipe)
    assert said in advice if said else advice is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["go-small"], "asks for no accelerator. Give a --profile"),
        (["go-19x19-gpu"], "cluster.collect.accelerator has no type"),
        (["go-small", "--accelerator", "h100x"], "nearest of: nvidia-l4"),
        (["go-small", "--accelerator", ""], "nearest of: nvidia-l4"),
        (["meta-chain", "--stage", "collect"], "Use one of: train, evaluate."),
        (["go-small", "--accelerator", "tpu-v6e"], "needs the 'estimate' extra"),
        (
            [ROOT / "src/sparring/templates/external/recipe.yaml", "--accelerator", "nvidia-l4"],
            "cannot compile your own commands",
        ),
    ],
)
def test_what_cannot_be_estimated_is_explained(arguments, message, monkeypatch):
    monkeypatch.setattr(absent, "find_spec", lambda name: None)
    assert message in in_process("estimate", *arguments, code=2).stderr
