"""Recipes that cannot work are refused before anything runs."""

import pytest

from sparring.common.errors import InputError
from sparring.methods.base import build_method
from sparring.recipe.loading import load_recipe
from tests.support import sparring


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("bridge", ["model.squash=true"], "cannot reach the targets of actions.normalise=normal"),
        ("bridge", ["model.squash=true", "actions.normalise=tanh"], "margin such as 0.01"),
        ("bridge", ["data.mixture={train: 0, success: 0}"], "every weight is 0"),
        ("bridge", ["data.validation=train"], "'train' is trained on"),
        ("bridge", ["data.validation=null"], "without an environment the gate needs it"),
        ("bridge", ["collect.episodes=4"], "no environment to act in"),
        ("bridge", ["data.state_size=3"], "3 values of state cannot give 6 of motion"),
        ("bridge", ["goals.delta=[5, 5]"], "is empty"),
        ("bridge", ["evaluate.gate.score=success"], "Use one of: validation_error"),
        ("bridge", ["model.std=[1, 1]"], "has 2 values, but an action has 7"),
        ("tabletop", ["language.encoder=words"], "goals, not instructions"),
        ("tabletop", ["actions.merge=2"], "as it recorded them"),
        ("tabletop", ["env={name: gymnasium, id: CartPole-v1}"], "no demonstrator"),
        (
            "tabletop",
            ["data.demonstrations=0", "data.mixture.failure=0"],
            "Give 'failure' a weight",
        ),
        (
            "tabletop",
            ["env={name: gymnasium, id: CartPole-v1}", "data.demonstrations=0"],
            "CartPole-v1 is not a goal environment",
        ),
    ],
)
def test_the_error_names_the_cause(name, overrides, message):
    with pytest.raises(InputError, match=message):
        build_method(load_recipe(f"goal-{name}", overrides)).policy()


def test_checking_a_recipe_does_not_import_jax():
    imports = sparring("check", "goal-tabletop", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "sparring.methods.goal.data_settings" in imports
    assert " jax\n" not in imports
