"""Goes on from $SPARRING_PARENT, and writes a checkpoint into $SPARRING_OUTPUT."""

import json
import os
from pathlib import Path

import numpy as np
from agent import ENV, PARAMS, play

rng = np.random.default_rng(int(os.environ["SPARRING_SEED"]))

if parent := os.environ.get("SPARRING_PARENT"):
    weights = np.load(Path(parent, "weights.npy"))
    with Path(os.environ["SPARRING_METRICS"]).open("a") as metrics:
        for _ in range(PARAMS["rounds"]):
            tried = rng.normal(weights, PARAMS["noise"], (PARAMS["population"], *weights.shape))
            returns = np.array([play(each, rng.integers(2**31))["return"] for each in tried])
            weights = tried[np.argsort(returns)[-max(len(tried) // 4, 1) :]].mean(axis=0)
            print(json.dumps({"mean_return": returns.mean()}), file=metrics, flush=True)
else:  # Generation 0 is the untrained agent.
    weights = np.zeros((*ENV.observation_space.shape, ENV.action_space.n))

np.save(Path(os.environ["SPARRING_OUTPUT"], "weights.npy"), weights)
