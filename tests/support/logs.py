"""A folder of logs, a line to ingest them into, and episodes whose steps are known."""

import csv
import json
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.data.tables.settings import TableData
from sparring.envs.settings import Env
from sparring.experience.base import Experience
from sparring.experience.logged import LoggedSteps
from sparring.loop.datasets import ingest
from sparring.loop.generation import write_plan
from sparring.loop.held_rows import hold_out_rows
from sparring.loop.log_source import ingest_log
from sparring.loop.run import Run, provenance
from sparring.recipe.schema import Recipe
from sparring.store.generations import first_decision
from sparring.store.line import Line
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.store import Store

COLUMNS = {"observation": ["a", "b"], "action": "offer", "reward": "gain", "probability": "p"}
EPISODES = COLUMNS | {"episode": "id", "step": "t", "terminated": "done"}


class Declared(gym.Env):
    """An environment that is only its spaces."""

    observation_space = spaces.Box(-1e7, 1e7, (2,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


class LogRecipe(Recipe):
    reader: ClassVar[str] = "sparring.data.tables.reader:TableReader"
    needs_simulator: ClassVar[bool] = False
    no_production: ClassVar[None] = None

    env: Env
    data: TableData

    def environment(self, testing):
        return self.env.with_defaults(action_mask="auto")


class Logs:
    def __init__(self, root, env=f"{__name__}:Declared"):
        self.folder = root / "logs"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.line = Line(Store.open(str(root / "store")), "shop")
        self.env = {"id": env} if isinstance(env, str) else env

    def write(self, name, rows):
        with (self.folder / name).open("a", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            if not file.tell():
                writer.writeheader()
            writer.writerows(rows)

    def recipe(self, columns=EPISODES, **data):
        data = {"sources": [str(self.folder)], "columns": columns} | data
        return LogRecipe.model_validate(
            {"name": "shop", "method": "logs", "env": self.env, "data": data}
        )

    def ingest(self, columns=EPISODES, **data):
        recipe, self.files_read = self.recipe(columns, **data), 0
        self.datasets = ingest(self.line, recipe, provenance(recipe, "test"), self._count)
        return LoggedSteps(Experience(self.line.store, self.datasets, [], 1))

    def total(self, key):
        return sum(dataset.summary[key] for dataset in self.datasets)

    def skipped(self):
        read = self.line.store.read
        return [each for one in self.datasets for each in json.loads(read(one, "skipped.json"))]

    def _count(self, done, total):
        self.files_read = done


class Nights(Logs):
    """Runs that only ingest and plan. `production` is that section, if the line has one."""

    def __init__(self, root, columns=None, production=None, holds=True):
        super().__init__(root)
        data = {"sources": [str(self.folder)], "columns": columns} if columns else {}
        fields = {"name": "shop", "method": "logs", "env": self.env, "data": data}
        kind = type("Own", (LogRecipe,), {"holds_out_rows": property(lambda _: holds)})
        self._recipe = kind.model_validate(fields | {"production": production})

    def run(self):
        line, recipe, origin = self.line, self._recipe, provenance(self._recipe, "test")
        number = registry.latest + 1 if (registry := line.find_registry()) else 1
        datasets = [each.id for each in ingest(line, recipe, origin, lambda *_: None)]
        parent = line.manifest(number - 1, "plan") if registry else None  # For its checkpoint.
        held_out = hold_out_rows(line, recipe, parent, datasets, origin)
        datasets += [each.id for each in ingest_log(line, recipe, origin)]
        empty = {
            "parent": parent and parent.id,
            "champion": 0,
            "collector": None,
            "changed": {},
            "replay": [],
        }
        plan = Plan(datasets=datasets, held_out=held_out, rollbacks=0, **empty)
        write_plan(line, number, Run("test", line.store.uri, recipe, number, datasets), plan)
        decision = first_decision("test").model_copy(update={"generation": number})
        line.start(Registry(revision=0, champion=0, head=0, decision=decision, history=[]))
        line.update(lambda registry: registry.model_copy(update={"decision": decision}))
        read = line.store.manifests
        return Experience(line.store, read(datasets), [], number, read(held_out))


def episode(number, length, name=None):
    """Its observations are (episode, step), so any wrong join shows."""
    return [
        {"id": f"e{number}" if name is None else name, "t": t, "a": number, "b": t, "offer": t % 3}
        | {"gain": number + t / 4, "p": 0.5, "done": t == length - 1}
        for t in range(length)
    ]


def taken(logged):
    """The (episode, step) of each step, once its action, reward and successor are checked."""
    if (steps := logged.newest(10**9)) is None:
        return []
    number, t = steps.observation.T
    np.testing.assert_array_equal(steps.action, t % 3)
    np.testing.assert_array_equal(steps.reward, number + t / 4)
    moved = (steps.next_observation - steps.observation)[~steps.terminated]
    assert (moved == [0, 1]).all()
    return sorted(map(tuple, steps.observation.astype(int).tolist()))


def places(rows):
    return sorted((row["a"], row["b"]) for row in rows)
