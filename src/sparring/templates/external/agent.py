"""What training and scoring share."""

import json
import os

import gymnasium
import numpy as np

PARAMS = json.loads(os.environ["SPARRING_PARAMS"])
ENV = gymnasium.make(PARAMS["env"])


def play(weights, seed):
    """One episode's scores."""
    observation, _ = ENV.reset(seed=int(seed))
    total, length, done = 0.0, 0, False
    while not done:
        action = int(np.argmax(observation @ weights))
        observation, reward, terminated, truncated, _ = ENV.step(action)
        total, length, done = total + float(reward), length + 1, terminated or truncated
    return {"return": total, "length": length}
