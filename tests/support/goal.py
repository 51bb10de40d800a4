"""Small recipes and a Gymnasium goal environment for the tests of the method `goal`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.seeds import Seed
from sparring.loop.datasets import ingest
from sparring.loop.run import provenance
from sparring.methods.base import Experience, build_method
from sparring.recipe.loading import recipe_from_json
from sparring.store.line import Line
from sparring.store.store import Store

TINY = {
    "data": {"image_size": 8, "state_size": 2, "action_size": 2},
    "model": {"encoder": [0], "width": 8, "stem": "patches", "hidden": [16], "dropout": 0},
    "train": {"steps": 4, "batch_size": 8},
    "evaluate": {"pairs": 4, "gate": {"pairs": 4, "batch": 4}, "validation_batches": 2},
}


def recipe(sources=(), **sections):
    for name, values in TINY.items():
        sections[name] = values | sections.get(name, {})
    sections["data"]["sources"] = list(map(str, sources))
    return recipe_from_json({"name": "test", "method": "goal", "augment": None} | sections)


def ingested(recipe, store):
    line = Line(Store.open(str(store)), recipe.name)
    datasets = ingest(line, recipe, provenance(recipe, "run-1"), lambda done, total: None)
    return Experience(line.store, datasets, [], 1)


def draw(recipe, experience, steps, rows=None, seed=0):
    """The batches of these steps, as training would get them, joined."""
    trainer = build_method(recipe).trainer(experience, Seed(seed))
    try:
        each = [trainer.batch(n, rows or range(recipe.train.batch_size), None) for n in steps]
    finally:
        trainer.close()
    return {name: np.concatenate([batch[name] for batch in each]) for name in each[0]}


def reach(**options):
    return {"name": "gymnasium", "id": f"{__name__}:Reach-v0", "options": options}


class Reach(gym.Env):
    """A point on a 7×7 grid has 10 steps to get to a goal that is 3 to 6 cells away.

    Like a robot simulator on a server, it offers pictures but cannot draw them.
    """

    metadata = {"render_modes": ["rgb_array"]}
    MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(-1, 1, (2,)))
    )

    def __init__(self, discrete=False, render_mode=None):
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.place, self.goal = 0, np.zeros(2), np.zeros(2)
        while not 3 <= np.abs(self.place - self.goal).sum() <= 6:
            self.place, self.goal = self.np_random.integers(-3, 4, (2, 2))
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        move = self.MOVES[action] if isinstance(self.action_space, spaces.Discrete) else action
        self.steps, self.place = self.steps + 1, np.clip(self.place + move, -3, 3)
        there = bool(np.abs(self.place - self.goal).max() < 0.5)
        return self._observe(), float(there), there, self.steps == 10, {"is_success": there}

    def render(self):
        raise RuntimeError("no display")

    def _observe(self):
        place, goal = np.float32(self.place / 3), np.float32(self.goal / 3)
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}


gym.register("Reach-v0", Reach)
