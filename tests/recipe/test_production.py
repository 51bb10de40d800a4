import pytest

from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe


def recipe(production, **more):
    values = {"name": "a", "method": "ppo", "env": {"name": "cartpole"}, "production": production}
    return load_recipe(values | more)


def test_times_have_units_and_a_missing_reward_is_the_least():
    production = recipe({"reward": {"bounds": [-5, 0], "wait": "1.5h"}}).production
    assert (production.reward.wait_seconds, production.reward.if_missing) == (5400, -5)
    assert recipe({"reward": {"wait": 0}}).production.retention_seconds == 90 * 86400


@pytest.mark.parametrize(
    ("production", "more", "message"),
    [
        ({"explore": 20}, {}, "production.explore"),
        ({"reward": {"bounds": [1, 0]}}, {}, "least reward and then"),
        ({"reward": {"default": 2}}, {}, "within the bounds"),
        ({"reward": {"wait": "an hour"}}, {}, "30s, 10m, 1h"),
        ({"reward": {"wait": -1}}, {}, "from 0s"),
        ({"retention": "30m"}, {}, "longer than reward.wait"),
        ({"canary": {"share": 1}}, {}, "production.canary.share"),
        ({}, {"evaluate": {"actions": "sampled"}}, "Set it to greedy"),
        ({}, {"method": "selfplay", "env": {"name": "go"}}, "cannot explore"),
    ],
)
def test_a_section_that_cannot_work_is_refused(production, more, message):
    with pytest.raises(InputError, match=message):
        recipe(production, **more)
