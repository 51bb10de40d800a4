"""Small recipes, networks and Gymnasium environments for the tests of on-policy agents.

Worker processes import this module to make the environments, so it imports JAX only in functions.
"""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.seeds import Seed
from sparring.recipe.loading import recipe_from_json

TINY = {"width": 8, "heads": 2, "head_size": 4, "expansion": 2, "window": 3, "readout_width": 8}


def recipe(env, **sections):
    sections["model"] = TINY | sections.get("model", {})
    return recipe_from_json({"name": "test", "method": "memory", "env": env} | sections)


def build(env):
    return recipe(env).env.build(Seed(0), testing=False)


def gymnasium(name, workers=0, **options):
    return {
        "name": "gymnasium",
        "id": f"{__name__}:{name}-v0",
        "workers": workers,
        "options": options,
    }


def random_params(init, *arguments, scale=0.4):
    """Parameters in which nothing is zero or orthogonal, made without compiling anything."""
    import jax

    generator = np.random.default_rng(0)

    def draw(path, leaf):
        values = (scale * generator.normal(size=leaf.shape)).astype(leaf.dtype)
        statistic = jax.tree_util.keystr(path[-1:], simple=True) in ("count", "variance")
        return 0.5 + np.abs(values) if statistic else values

    return jax.tree.map_with_path(draw, jax.eval_shape(init, jax.random.key(0), *arguments))


class Counter(gym.Env):
    """Shows how many steps it has taken, and pays 1 for each, until its third."""

    observation_space = spaces.Box(0, 99, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, ending="terminated"):
        self.ending = ending
        # One array for all observations, as some simulators have.
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        over = self.count[0] == 3
        if over and self.ending == "raise":
            raise RuntimeError("the simulator broke")
        if over and self.ending == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        reward = np.nan if over and self.ending == "nan" else 1.0
        terminated = over and self.ending in ("terminated", "both")
        truncated = over and self.ending in ("truncated", "both")
        return (
            self.count,
            reward,
            terminated,
            truncated,
            {"is_success": action == 1} if over else {},
        )


class Echo(gym.Env):
    """One step, which pays for an action that repeats the cue in a nested observation."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (4, 4), np.uint8),
        parts=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(2)]),
    )

    def __init__(self, actions="multi"):
        self.action_space = {
            "multi": spaces.MultiDiscrete([2, 3], start=[5, -1]),
            "continuous": spaces.Box(-1, 1, (1, 2), np.float32),
            "text": spaces.Text(3),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if isinstance(self.action_space, spaces.Box):
            reward = 1 - np.abs(action - [self.cue - 0.5, 0.5]).mean()
        else:
            reward = (action == [5 + self.cue, -1]).mean()
        return self._observe(), reward, True, False, {}

    def _observe(self):
        picture = np.full((4, 4), 255, np.uint8)
        return {"picture": picture, "parts": (5 + self.cue, np.int8([1, 0]))}


gym.register("Counter-v0", Counter)
gym.register("Echo-v0", Echo)
