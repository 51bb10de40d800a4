import pytest

import sparring
from sparring.common.errors import InputError
from sparring.recipe.loading import recipe_from_json


@pytest.mark.parametrize(
    ("name", "old", "new", "value"),
    [
        ("go-small", "network.channels", "model.channels", 12),
        ("go-small", "collect.games", "collect.episodes", 3),
        ("meta-chain", "loss.discount", "algorithm.discount", 0.97),
        ("memory-tmaze", "algorithm.entropy", "algorithm.entropy_weight", 0.5),
        ("memory-tmaze", "algorithm.anneal.entropy", "algorithm.anneal.entropy_weight", 0.5),
        ("plasticity-online", "algorithm.entropy", "algorithm.entropy_weight", 0.5),
    ],
)
def test_a_former_key_is_read_in_a_stored_recipe_and_refused_by_name_elsewhere(
    name, old, new, value
):
    recipe = sparring.load_recipe(name, [f"{new}={value}"])
    section = data = recipe.to_json()
    for before, now in zip(old.split("."), new.split("."), strict=True):
        section[before] = section.pop(now)
        section = section[before]
    assert recipe_from_json(data) == recipe
    former, today = (key.removesuffix(".channels").removesuffix(".discount") for key in (old, new))
    with pytest.raises(InputError, match=f"override {old}: {former} is now called {today}\\."):
        sparring.load_recipe(name, [f"{old}={value}"])


def test_a_former_key_in_a_file_is_named_with_its_line(write):
    with pytest.raises(InputError, match=r"c.yaml:3: network is now called model"):
        sparring.load_recipe(write("c.yaml", "extends: go-small\nmodel: {}\nnetwork: {}"))


def stored(**sections):
    recipe = sparring.load_recipe("memory-tmaze", ["train.optimizer=[{name: trace}]"])
    return recipe, recipe.to_json() | {k: recipe.to_json()[k] | v for k, v in sections.items()}


def test_what_this_release_cannot_read_is_left_out_with_a_warning(caplog):
    recipe, data = stored(cluster={"gone": 1}, env={"gone": 1}, notify={"events": 3})
    assert recipe_from_json(data) == recipe
    assert all(key in caplog.text for key in ("cluster.gone", "env.gone", "notify.events"))


def test_values_that_a_check_now_refuses_are_kept():
    recipe, data = stored(algorithm={"chunk": 5}, train={"hosts": 5000})
    read = recipe_from_json(data, ["seed=3"])
    assert read.to_json() == data | {"seed": 3}
    assert read.checkpoint_shape() == recipe.checkpoint_shape()
    assert (read.env, read.train.optimizer) == (recipe.env, recipe.train.optimizer)
    with pytest.raises(InputError, match=r"^override seed: seed must be greater[^\n]*$"):
        recipe_from_json(data, ["seed=-1"])


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"env": {"name": "gone"}}, "no environment 'gone'"),
        ({"model": {"kind": "x"}}, "model.kind"),
    ],
)
def test_an_agent_that_cannot_be_built_is_refused(sections, message):
    with pytest.raises(InputError, match=message):
        recipe_from_json(stored(**sections)[1])


def test_a_line_keeps_the_way_of_reading_spaces_that_it_began_with():
    tonight = sparring.load_recipe("memory-cartpole")
    earlier = tonight.to_json()
    del earlier["spaces_version"], earlier["env"]["grids"]
    first = recipe_from_json(earlier)
    assert (first.spaces_version, recipe_from_json(tonight.to_json()).spaces_version) == (1, 2)
    second = recipe_from_json(tonight.continuing(first).to_json())
    env = tonight.continuing(second).environment(testing=False)
    assert (env.action_mask, env.stacked_frames, env.grids) == (None, False, None)
    written = {"name": "new", "method": "memory", "env": {"id": "CartPole-v1"}}
    assert recipe_from_json(written).spaces_version == 2
