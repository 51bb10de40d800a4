"""Plays $SPARRING_CHECKPOINT once on each seed, and writes a line of scores for each."""

import json
import os
from pathlib import Path

import numpy as np
from agent import play

weights = np.load(Path(os.environ["SPARRING_CHECKPOINT"], "weights.npy"))
with Path(os.environ["SPARRING_SCORES"]).open("w") as scores:
    for seed in os.environ["SPARRING_SEEDS"].split(","):
        print(json.dumps(play(weights, seed)), file=scores)
