"""Settings from features. The layouts are Open X-Embodiment's, as TFDS's catalogue lists them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from sparring.common.errors import InputError
from sparring.data.formats import Feature
from sparring.methods.goal.inference import first_recipe, settle
from sparring.methods.goal.layouts import Mapped
from sparring.methods.goal.signature import data_signature
from sparring.recipe.loading import load_recipe, recipe_from_json


def described(line):
    name, splits, listed = (part.strip() for part in line.split("|"))
    features = {}
    for path, kind, shape in (each.split(":") for each in listed.split()):
        sizes = tuple(None if size == "None" else int(size) for size in shape.split("x") if size)
        features[path] = Feature(sizes, np.dtype(object if kind == "string" else kind))
    splits = splits.split(",") if splits else ["train"]
    return SimpleNamespace(name=name, folder=f"/{name}", splits=splits, features=lambda: features)


LINES = Path(__file__).with_name("open_x_layouts.txt").read_text().splitlines()
LAYOUTS = {each.name: each for each in map(described, LINES)}
UNCLEAR = {
    *("bc_z", "taco_play", "vima_converted_externally_to_rlds"),  # For their actions.
    *("conq_hose_manipulation", "fmb", "mimic_play", "robo_set", "uiuc_d3field"),
    "stanford_robocook_converted_externally_to_rlds",
}
UNUSABLE = {"tidybot": "action is no fixed number of numbers"}


def settled(*names, **given):
    recipe = recipe_from_json({"name": "a", "method": "goal"} | given)
    return settle(recipe, [LAYOUTS[name] for name in names])


def test_each_layout_loads_or_is_given_its_candidates_and_a_recipe():
    unclear, said = set(), {}
    for name, dataset in LAYOUTS.items():
        if name in UNUSABLE:
            with pytest.raises(InputError, match=UNUSABLE[name]):
                Mapped(dataset, recipe := settled(name), data_signature(recipe))
            continue
        try:
            recipe = settled(name)
        except InputError as error:
            unclear.add(name)
            said[name] = str(error)
            recipe = settled(name, **yaml.safe_load(first_recipe(dataset)))
        Mapped(dataset, recipe, data_signature(recipe))
        assert settle(recipe, [dataset]) is recipe
    assert unclear == UNCLEAR, "\n".join(said.values())
    assert "data.features.taco_play.action: action/actions (float32[7]), " in said["taco_play"]


def test_the_choices_are_the_fixed_camera_and_the_arm_with_its_gripper_last():
    bridge, viola = settled("bridge"), settled("viola")
    assert (
        bridge.data.features["bridge"].action
        == load_recipe("goal-bridge").data.features["bridge"].action
    )
    assert (bridge.actions.gripper, bridge.data.validation) == (True, "test")
    assert viola.data.features["viola"].image == "observation/agentview_rgb"
    assert not viola.actions.gripper  # Its sign and scale are not known.
    mutex = settled("utaustin_mutex", model={"proprioception": True})
    assert (mutex.data.state_size, mutex.data.validation) == (24, 0.1)
    assert settled("jaco_play").data.action_size == 4


def test_what_the_user_has_set_stays():
    data = {"action_size": 5, "validation": 0.3, "features": {"viola": {"image": "mine"}}}
    kept = settled("viola", data=data).data
    assert (kept.action_size, kept.validation, kept.features["viola"].image) == (5, 0.3, "mine")
