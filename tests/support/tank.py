"""A small project for tests that edit one between two nights: a tank, a rule and a method."""

import json

from sparring.recipe.loading import load_recipe

TANK = """
import os
import gymnasium as gym, numpy as np

UNIT, MOST, TARGET, LEAK = 1.0, 2.0, 3.0, 0.9

class Tank(gym.Env):
    def __init__(self, start=1.0):
        if os.environ.get("TANK_IS_AWAY"):
            raise ConnectionError("the plant does not answer")
        self.start = start
        self.observation_space = gym.spaces.Box(0, 50 * UNIT, (1,))
        self.action_space = gym.spaces.Box(0, MOST, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.start
        return np.float32([self.level * UNIT]), {}

    def step(self, inflow):
        self.level = LEAK * self.level + float(inflow[0])
        return np.float32([self.level * UNIT]), -abs(self.level - TARGET), False, False, {}

class Halved(gym.ObservationWrapper):
    def observation(self, observation):
        return observation / 2

class Weakened(gym.ActionWrapper):
    def action(self, action):
        return action * np.float32(0.7)

def fill_up(observation):
    return [min(max(TARGET - LEAK * observation[0], 0), MOST)]

class Meter(Tank):
    '''Shows a count that float32 would round, and pays for its last digit.'''

    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 2**40, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        return np.array([2**30 + 1]), {}

    def step(self, digit):
        return np.array([0]), float(digit[0]), True, False, {}

def last_digit(observation):
    return observation % 2

def flood(observation):
    return [MOST + 1]
"""

METHOD = """
import jax, jax.numpy as jnp
from sparring import api

def inflow(params, observation):
    return jnp.tanh(observation * params["gain"]) + 1

class Linear(api.OnPolicyMethod):
    def initial_state(self, key):
        return api.State({"gain": jnp.full(1, -0.1)}, ())

    def acting(self, greedy):
        def act(params, carry, observation, key):
            from linear import inflow  # An import that happens only when the policy is traced.
            return inflow(params, observation), carry
        return api.Policy(act, lambda count: (), self.env.observation, self.describe())

    def trainer(self, experience, seed):
        return Trainer(self.recipe, self.env, seed)

class Trainer(api.RolloutTrainer):
    steps_per_row = 1

    def act(self, params, observation, key):
        return inflow(params, observation)

    def learn(self, state, rollout, step):
        return state._replace(params={"gain": state.params["gain"] - 0.1}), {}
"""

PPO = {"method": "ppo", "model": {"hidden": [4]}, "algorithm": {"rollout": 8, "epochs": 1}}
OWN = {"method": "linear:Linear"}


def write_tank(folder, method=OWN):
    """Returns the recipe's path."""
    folder.mkdir(exist_ok=True)
    (folder / "tank.py").write_text(TANK)
    (folder / "linear.py").write_text(METHOD)
    recipe = {
        "env": {"id": "tank:Tank", "time_limit": 5},
        "train": {"steps": 2, "batch_size": 8},
        "evaluate": {"pairs": 4, "actions": "greedy", "gate": {"pairs": 8, "batch": 4}},
    }
    (folder / "tank.yaml").write_text(json.dumps(recipe | method))
    return folder / "tank.yaml"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def night(recipe, store, *overrides):
    """One generation, in this process. Returns its verdict."""
    from tests.support.loop import run_generations

    line = run_generations(load_recipe(recipe, overrides), store)
    return line.manifest(line.registry().latest, "evaluate").summary["verdict"]


def total_reward(env, choose):
    """The plain Gymnasium loop, which shares nothing with the gate's."""
    observation, total, over = env.reset(seed=0)[0], 0.0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(choose(observation))
        total, over = total + reward, terminated or truncated
    return total
