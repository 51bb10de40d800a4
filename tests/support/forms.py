"""One easy task in many equivalent forms.

The agent sees two numbers from 0 to 1. It must name the larger, and repeat the first.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LEVELS = 8
SEEN = {
    "plain": ("float32", 0, 1),
    "float64": ("float64", 0, 1),
    "grid": ("uint8", 0, LEVELS),
    "shifted grid": ("uint8", 100, LEVELS),
    "integers": ("int64", -4, LEVELS),
    "thousands": ("float32", 0, 5e3),
    "billions": ("float64", -1e9, 2e9),
    "millionths": ("float32", 0, 1e-6),
    "offset": ("float32", 1000, 1),
    "lost in float32": ("float64", 1e9, 1),
}
"""The type, the lowest value and the span of each form of observation."""
DONE = {
    "plain": ("float32", -1, 2),
    "float64": ("float64", -1, 2),
    "percent": ("float32", 0, 100),
    "millions": ("float32", 0, 5e6),
    "millionths": ("float32", 0, 1e-6),
    "offset": ("float32", 1000, 1),
    "integers": ("int32", -500, 1000),
    "infinite": ("float32", -1, 2, -np.inf, np.inf),
    "largest float": ("float32", -1, 2, -3.4e38, 3.4e38),
    "from 0": ("float32", 0, 4, 0, np.inf),
    "from 1000": ("float32", 1000, 1000, 1000, np.inf),
    "up to -50": ("float32", -53, 3, -np.inf, -50),
    "lost in float32": ("float64", 1e9, 1),
}
"""The same for the amount, and then its declared bounds if they are wider."""
CHOICES = {
    "Discrete": lambda: spaces.Discrete(2),
    "from -1": lambda: spaces.Discrete(2, start=-1),
    "MultiBinary": lambda: spaces.MultiBinary(1),
    "Box": lambda: spaces.Box(5, 6, (1,), np.int8),
}
NESTINGS = ("array", "dict", "tuple")


def draw(seed, count):
    """Forms, as the options of `Task`. Each entry of the tables comes up before any comes twice."""
    generator = np.random.default_rng(seed)
    tables = {
        "seen": SEEN,
        "done": DONE,
        "choice": CHOICES,
        "nesting": NESTINGS,
        "joined": NESTINGS[1:],
    }
    columns = {key: np.resize(generator.permutation(list(t)), count) for key, t in tables.items()}
    return [{key: str(column[row]) for key, column in columns.items()} for row in range(count)]


class Task(gym.Env):
    def __init__(
        self, seen="plain", done="plain", choice="Discrete", nesting="array", joined="tuple"
    ):
        self.seen, self.done, self.nesting = SEEN[seen], DONE[done], nesting
        dtype, low, span = self.seen
        box = spaces.Box(low, low + span, (1, 2), np.dtype(dtype))
        nested = {"dict": spaces.Dict(x=box), "tuple": spaces.Tuple([spaces.Dict(x=box)])}
        self.observation_space = nested.get(nesting, box)
        dtype, low, span, *wider = self.done
        amount = spaces.Box(*wider or (low, low + span), (1,), np.dtype(dtype))
        self.first = np.min(getattr(which := CHOICES[choice](), "start", getattr(which, "low", 0)))
        self.action_space = spaces.Tuple([which, amount])
        if joined == "dict":
            self.action_space = spaces.Dict(amount=amount, which=which)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shares = (1 + self.np_random.choice(LEVELS - 1, 2, replace=False)) / LEVELS
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        which, amount = (action["which"], action["amount"]) if isinstance(action, dict) else action
        _, low, span, *_ = self.done
        self.understood = int(np.min(which) - self.first), (float(amount[0]) - low) / span
        right = self.understood[0] == self.shares.argmax()
        reward = (right + 1 - abs(self.understood[1] - self.shares[0])) / 2
        return self._observe(), reward, True, False, {"share": self.understood[1]}

    def _observe(self):
        dtype, low, span = self.seen
        array = np.array([low + span * self.shares], dtype)
        return {"dict": {"x": array}, "tuple": ({"x": array},)}.get(self.nesting, array)
