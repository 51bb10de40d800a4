"""Whatever is edited between two nights, the run is refused or its gain is the served one."""

import random
import runpy
import shutil

import gymnasium as gym
import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe
from tests.support.server import serving
from tests.support.tank import PPO, edit, night, total_reward, write_tank

CONSTANTS = "1.0, 2.0, 3.0, 0.9"
EDITS = {
    "bounds": lambda r: {"MOST": r.choice([1.0, 4.0, 200.0])},
    "units": lambda r: {"UNIT": r.choice([0.02, 100.0])},
    "wrappers": lambda r: {"env.wrappers": [r.choice(["tank:Halved", "tank:Weakened"])]},
    "options": lambda r: {"env.options.start": round(r.uniform(0, 6), 2)},
    "code": lambda r: {"TARGET": round(r.uniform(1, 8), 2), "LEAK": round(r.uniform(0.5, 0.9), 2)},
    "time limit": lambda r: {"env.time_limit": r.randint(2, 20)},
}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    night(write_tank(folder / "project", PPO), folder / "store", "evaluate.gate.kind=always")
    with serving("tank@1", folder / "store") as champion:
        yield folder, champion


def served_return(server, recipe):
    settings, tank = recipe.env, runpy.run_path(f"{recipe.code}/tank.py")
    env = gym.wrappers.TimeLimit(tank["Tank"](**settings.options), settings.time_limit)
    for name in settings.wrappers:
        env = tank[name.partition(":")[2]](env)
    return total_reward(
        env, lambda seen: np.float32(server.infer(observation=[seen])[1]["action"][0])
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", EDITS)
def test_a_night_after_an_edit_is_refused_or_reports_the_served_gain(first_night, tmp_path, kind):
    draw, (folder, champion) = random.Random(kind), first_night
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    recipe, store = tmp_path / "project/tank.yaml", tmp_path / "store"
    changes = EDITS[kind](draw) | EDITS[draw.choice(list(EDITS)[2:])](draw)
    constants = {"UNIT": 1.0, "MOST": 2.0, "TARGET": 3.0, "LEAK": 0.9}
    values = ", ".join(str(changes.get(name, value)) for name, value in constants.items())
    edit(recipe.with_name("tank.py"), CONSTANTS, values)
    overrides = [f"{key}={value}" for key, value in changes.items() if key not in constants]
    if kind in ("bounds", "units"):
        with pytest.raises(InputError, match="train a new line"):
            night(recipe, store, *overrides)
        return
    verdict, tonight = night(recipe, store, *overrides), load_recipe(recipe, overrides)
    with serving("tank@2", store) as challenger:
        gain = served_return(challenger, tonight) - served_return(champion, tonight)
    assert abs(gain) > 1e-3
    assert verdict["estimate"] == pytest.approx(gain, abs=1e-4)
