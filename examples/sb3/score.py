import json
import os
from pathlib import Path

import gymnasium
from stable_baselines3 import SAC

env = gymnasium.make(json.loads(os.environ["SPARRING_PARAMS"])["env"])
model = SAC.load(Path(os.environ["SPARRING_CHECKPOINT"], "model.zip"), device="cpu")
with Path(os.environ["SPARRING_SCORES"]).open("w") as scores:
    for seed in os.environ["SPARRING_SEEDS"].split(","):
        (observation, _), total, done = env.reset(seed=int(seed)), 0.0, False
        while not done:
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + float(reward), terminated or truncated
        print(json.dumps({"return": total}), file=scores)
