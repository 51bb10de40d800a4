"""Gymnasium environments as users write them. None is registered but the vectorised ones."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from sparring.recipe.loading import recipe_from_json

SMALL = {
    "model": {"hidden": [16]},
    "algorithm": {"rollout": 16, "epochs": 4, "minibatches": 2},
    "train": {"steps": 2, "batch_size": 8, "learning_rate": 0.01},
    "evaluate": {"pairs": 8, "gate": {"pairs": 8, "batch": 8}},
}


def own(name, **options):
    return {"id": f"{__name__}:{name}", "options": options}


def ppo(env, **sections):
    merged = {key: SMALL.get(key, {}) | sections.get(key, {}) for key in SMALL | sections}
    return recipe_from_json({"name": "own", "method": "ppo", "env": env} | merged)


class Shelves(gym.Env):
    """Take the dearest of four goods that is in stock, three times. Prices are near 1,000."""

    action_space = spaces.Discrete(4, start=1)

    def __init__(self, mask="info", fee=1.0, broken=None):
        self.mask, self.fee, self.broken = mask, fee, broken
        self.observation_space = prices = spaces.Box(0, np.inf, (4,))
        if mask == "observation":
            self.observation_space = spaces.Dict(prices=prices, action_mask=spaces.MultiBinary(4))
        if mask == "method":
            self.action_masks = lambda: self.stock.tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self._look()

    def step(self, action):
        assert self.stock[action - 1], "out of stock"
        best = self.prices[action - 1] == self.prices[self.stock].max()
        self.count += 1
        observation, info = self._look()
        info |= {"cost": self.fee * self.count, "books": {"missed": np.array([not best])}}
        return observation, 100.0 * best, self.count == 3, False, info | {"note": "text"}

    def _look(self):
        self.prices = np.float32(1000 + self.np_random.permutation(4))
        self.stock = self.np_random.permutation(4) < (2 if self.count < 3 else 0)
        if self.count == 2 and self.broken == "price":
            self.prices[1] = np.nan
        if self.count == 2 and self.broken == "stock":
            self.stock[:] = False
        if self.mask == "observation":
            return {"prices": self.prices, "action_mask": np.int8(self.stock)}, {}
        return self.prices, {"action_mask": self.stock} if self.mask == "info" else {}


class Sampled(gym.Env):
    """Shows samples of a space, and keeps the actions that it is given."""

    spaces = None
    taken = []

    def __init__(self):
        self.observation_space, self.action_space = copy.deepcopy(self.spaces)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.taken.append(copy.deepcopy(action))
        self.count += 1
        return self.observation_space.sample(), 0.0, self.count == 4, False, {}


def _vector(num_envs, mode, ending):
    def make():
        return gym.wrappers.TransformObservation(_single(mode, ending), np.copy, None)

    return SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def _single(mode, ending):
    return gym.make("tests.support.agents:Counter-v0", ending=ending).unwrapped


gym.register("Counters-v0", _single, vector_entry_point=_vector)
