"""A simulator that keeps its own books in a file, and whose process can be made to die."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_open_here = []


class Costly(gym.Env):
    """Pays for action 1. Its books have `+` and `-` for each copy, and `s` for each step.

    Its process is killed at the steps whose numbers, over all copies, are in `kills`; and when
    `fatal` is the action of an episode's third step.
    """

    observation_space = spaces.Box(-9, 9, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, books, length=5, kills=(), fatal=None, seeded=True, opens=True):
        self.books, self.length, self.kills = Path(books), length, kills
        self.fatal, self.seeded = fatal, seeded
        if not opens and "+" in read(books):
            die()
        self.note("+")
        _open_here.append(self)

    def note(self, mark):
        with self.books.open("a") as file:
            file.write(mark)
            file.flush()
            return file.tell()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.count = 0
        return self.seen(), {}

    def step(self, action):
        end = self.note("s")
        self.count += 1
        number = self.kills and read(self.books)[:end].count("s")
        if number in self.kills or (self.count == 3 and action == self.fatal):
            die()
        reward = float(action) + self.np_random.normal(0, 0.1)
        return self.seen(), reward, self.count == self.length, False, {"cost": self.count}

    def seen(self):
        return np.float32([self.count / self.length, self.np_random.random()])

    def close(self):
        if self in _open_here:
            _open_here.remove(self)
            self.note("-")


def die():
    for env in list(_open_here):
        env.close()
    os.kill(os.getpid(), signal.SIGKILL)


def lazy(observation):
    return 0


def costly(books, workers=0, **options):
    return {
        "id": f"{__name__}:Costly",
        "workers": workers,
        "options": {"books": str(books)} | options,
    }


def read(books):
    return Path(books).read_text() if Path(books).exists() else ""


def steps(books):
    return read(books).count("s")


def most_open(books):
    changes = [{"+": 1, "-": -1}.get(mark, 0) for mark in read(books)]
    assert sum(changes) == 0, "A copy was left open."
    return int(np.cumsum(changes).max())


class Thrice(gym.Wrapper):
    def step(self, action):
        for _ in range(3):
            found = self.env.step(action)
            if found[2] or found[3]:
                break
        return found


class AsOftenAsAsked(gym.Wrapper):
    """Takes one step for action 0, and five for action 1."""

    def step(self, action):
        return [self.env.step(action) for _ in range(1 + 4 * action)][-1]


class Faint(gym.ObservationWrapper):
    def observation(self, observation):
        return observation * np.float32([1, 1e-6])
