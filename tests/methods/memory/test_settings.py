"""What `check` refuses, and which changes a line survives."""

import subprocess
import sys

import pytest

from sparring.common.errors import InputError
from sparring.recipe.loading import builtin_recipes, load_recipe, recipe_from_json

RECIPES = [name for name in builtin_recipes() if name.startswith("memory-")]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.name=tmaze", "no environment 'tmaze'. Choose from .*tmazev2"),
        ("env.lenght=3", "Did you mean env.length"),
        ("env.length=257 env.time_limit=300", "env.length must be less than or equal to 256"),
        ("env.length=101", "env.time_limit: 100 steps cannot solve"),
        ("algorithm.chunk=12", "12 does not divide the rollout of 32. Use 8"),
        ("algorithm.chunk=64", "Use 32"),
        ("algorithm.kind=ppo algorithm.minibatches=3", "16 sequences .* 3 equal minibatches"),
        ("algorithm.anneal.learning_rate=null", "final learning_rate or entropy"),
        ("model.frequencies=1", "model.frequencies must be greater than or equal to 2"),
        ("evaluate.gate.score=sampled_return", "evaluate.gate.score"),
        ("collect.episodes=2 collect.shards=3", "3 cannot share 2 episodes"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe("memory-tmaze", overrides.split())


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_survives_being_stored(name):
    for smoke in (False, True):
        recipe = load_recipe(name, smoke=smoke)
        assert recipe_from_json(recipe.to_json()) == recipe


def test_recipes_load_without_jax_or_any_family():
    script = (
        "import sys; from sparring.recipe.loading import load_recipe\n"
        f"for name in {RECIPES}: load_recipe(name)\n"
        "assert not {'jax', 'gymnasium'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("override", "fits"),
    [
        ("env.length=20", True),
        ("algorithm.kind=ppo", True),
        ("model.window=99", True),
        ("model.frequencies=3", False),
        ("model.kind=gru", False),
        ("env.name=tmazev1", False),
    ],
)
def test_which_changes_a_checkpoint_fits(override, fits):
    before, after = load_recipe("memory-tmaze"), load_recipe("memory-tmaze", [override])
    assert (before.checkpoint_shape() == after.checkpoint_shape()) == fits
