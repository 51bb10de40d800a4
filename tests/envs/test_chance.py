"""A gain in the only episode that an environment gives counts only if it has no chance in it."""

import random
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from sparring.acting.episodes import EpisodeRunner, Policy
from sparring.acting.referee import PolicyReferee
from sparring.arena.evidence import Challenge, Contestant
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.methods.onpolicy.settings import EvaluateEpisodes
from tests.support.agents import build

FIXED = ["base", "kept", "unnamed", "legacy", "numpy", "python"]


class Start(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, way):
        self.way, self.idle = way, np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=7 if self.way == "base" else seed)
        start = 0.5
        match self.way:
            case "base" | "unused":
                start *= self.np_random.random() < 2
            case "kept" | "seeded":
                self.own = random.Random(7 if self.way == "kept" else seed)
            case "unnamed":
                start = np.random.default_rng(7).random()
            case "legacy":
                generator = np.random.RandomState(7)
                start = generator.random()
            case "numpy":
                np.random.seed(7)
            case "python":
                random.seed(7)
        return np.float32([start]), {}

    def step(self, action):
        return np.float32([0]), float(action), True, False, {}


def start(way):
    return build({"id": f"{__name__}:Start", "options": {"way": way}})


@pytest.mark.parametrize("way", [*FIXED, "none", "unused", "seeded"])
def test_a_fixed_seed_is_told_from_a_world_without_chance(way):
    assert start(way).fixes_its_chance() == (way in FIXED)


@pytest.mark.parametrize(
    ("way", "meant", "passes"),
    [("base", False, False), ("base", True, True), ("none", False, True)],
)
def test_one_episode_promotes_only_if_it_is_the_whole_task(way, meant, passes):
    policy = Policy(lambda action, carry, *_: (action, carry), lambda _: (), None, "")
    env, gate = start(way), {"pairs": 16, "batch": 4, "one_episode": meant}
    ours, theirs = (Contestant(f"agent {n}", np.full(4, n)) for n in (1, 0))
    settings = EvaluateEpisodes(pairs=4, gate=gate)
    challenge = Challenge(ours, settings, Seed(0), {0: theirs})
    referee = PolicyReferee(lambda _: EpisodeRunner(policy, env, 4, None), "greedy", "return")
    with closing(referee):
        verdict = judge(referee, challenge).evaluation.verdict
    assert (verdict.passed, "fixed seed" in verdict.reason) == (passes, not passes)
