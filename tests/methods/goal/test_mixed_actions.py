"""A goal environment whose action is a choice and an amount."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sparring.methods.goal import statistics
from sparring.methods.goal.task import GoalEnv
from tests.support.goal import Reach, recipe
from tests.support.loop import run_generations


class Stride(Reach):
    """It moves along one axis, by thousandths of a cell."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1000, 1000, (1,))])

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        self.place = np.clip(self.place + np.eye(2)[action[0]] * action[1] / 1000, -3, 3)
        return self._observe(), 0.0, False, self.steps == 3, {"is_success": False}


gym.register("Stride-v0", Stride)
RECIPE = recipe(
    env={"name": "gymnasium", "id": f"{__name__}:Stride-v0"},
    data={"mixture": {"success": 1, "failure": 1}},
    collect={"episodes": 2},
)


def test_the_choice_is_learnt_as_one_hot_and_the_amount_in_its_bounds():
    task = GoalEnv(RECIPE, testing=False)
    encoded = task.signature.encode(np.float32([[1, -250], [0, 4000]]))
    assert encoded.tolist() == [[0, 1, -250], [1, 0, 4000]]
    assert task.decode(encoded).tolist() == [[1, -250], [0, 1000]]
    assert statistics.neutral(task.signature)["action"]["std"].tolist() == [1, 1, 1000]


@pytest.mark.slow
def test_a_generation_collects_trains_and_is_judged(tmp_path):
    line = run_generations(RECIPE, tmp_path)
    assert line.registry().latest == 1
