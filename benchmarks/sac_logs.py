"""Middling controllers, and their logs as `minari` writes them, for `benchmarks.sac`."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np

STEPS = {"Pendulum-v1": 20_000, "LunarLanderContinuous-v3": 50_000, "CartPole-v1": 20_000}
NOISE = 0.3
"""The deviation of amounts, in halves of their range, and the share of random choices."""


def pendulum(env, observation, random):
    """Swings up with a third of the torque, and then balances."""
    cosine, sine, speed = observation
    torque = 0.65 * np.sign(speed * (1 - cosine - speed**2 / 30))
    if cosine > 0.95:
        torque = -8 * sine - 2 * speed
    return np.float32([np.clip(np.clip(torque, -2, 2) + 2 * NOISE * random.normal(), -2, 2)])


def lander(env, observation, random):
    """Gymnasium's own rule, with a weak main engine."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    action = heuristic(env, observation)
    action[0] = min(action[0], 0.6)
    return np.float32(np.clip(action + NOISE * random.normal(size=2), -1, 1))


def cartpole(env, observation, random):
    """Pushes the way that the pole leans, and hardly heeds how fast it falls."""
    if random.random() < NOISE:
        return int(random.integers(2))
    return int(observation[2] + 0.04 * observation[3] > 0)


CONTROLLERS = dict(zip(STEPS, (pendulum, lander, cartpole), strict=True))


def play(env, env_id: str, steps: int, seed: int) -> list[float]:
    """The returns of whole episodes that together have at least so many steps."""
    random, returns = np.random.default_rng(seed), []
    while steps > 0:
        (observation, _), total, ended = env.reset(seed=int(random.integers(2**31))), 0.0, False
        while not ended:
            action = CONTROLLERS[env_id](env, observation, random)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended, steps = total + float(reward), terminated or truncated, steps - 1
        returns.append(total)
    return returns


def write(env_id: str, seed: int, folder: Path) -> tuple[Path, float]:
    """The dataset's folder, and the controller's mean return in it."""
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    import minari

    env = minari.DataCollector(gym.make(env_id))
    returns = play(env, env_id, STEPS[env_id], seed)
    env.create_dataset("middling-v0", algorithm_name="a rule with noise")
    env.close()
    return folder / "middling-v0", float(np.mean(returns))
