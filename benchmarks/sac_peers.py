"""The peers of `benchmarks.sac`, with their default settings, in an environment of their own.

Each prints one JSON object. Episodes are scored on the seeds that Sparring's agents meet.
"""

import json
import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

OFFLINE_UPDATES = 30_000


def mean_return(act, env_id: str, episodes: int) -> float:
    """`act` takes a batch of observations."""
    envs = gym.make_vec(env_id, episodes, "sync")
    observation, _ = envs.reset(seed=10_000)
    total, live = np.zeros(episodes), np.ones(episodes, bool)
    while live.any():
        observation, reward, terminated, truncated, _ = envs.step(act(observation))
        total += live * reward
        live &= ~(terminated | truncated)
    return float(total.mean())


def race(
    library: str, env_id: str, seed: int, goal: float, stride: int, episodes: int, limit: int
) -> dict:
    """Trains until the goal is met. `looking` is the time of all evaluations but the last."""
    if library == "sbx":
        from sbx import SAC
    else:
        from stable_baselines3 import SAC

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    model, looking = SAC("MlpPolicy", env_id, seed=seed), np.zeros(2)
    while True:
        model.learn(stride, reset_num_timesteps=False)
        paused = clocks()
        score = mean_return(lambda x: model.predict(x, deterministic=True)[0], env_id, episodes)
        if score >= goal or (paused - looking)[1] > limit:
            return {"steps": model.num_timesteps, "return": score, "looking": looking.tolist()}
        looking += clocks() - paused


def offline(kind: str, env_id: str, seed: int, dataset: str, episodes: int) -> dict:
    """d3rlpy's IQL or cloning, with scaled observations, actions and rewards."""
    os.environ["MINARI_DATASETS_PATH"] = str(Path(dataset).parent)
    import d3rlpy
    import minari
    from d3rlpy import algos, preprocessing

    d3rlpy.seed(seed)
    logged = [
        # d3rlpy pairs each observation with an action, so the final one is left out.
        d3rlpy.dataset.Episode(
            np.float32(each.observations[:-1]),
            each.actions.reshape(len(each.rewards), -1),
            np.float32(each.rewards[:, None]),
            bool(each.terminations[-1]),
        )
        for each in minari.load_dataset(Path(dataset).name)
    ]
    env = gym.make(env_id)
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler()}
    if isinstance(env.action_space, gym.spaces.Discrete):
        config = algos.DiscreteBCConfig(**scalers)
    else:
        scalers["action_scaler"] = preprocessing.MinMaxActionScaler()
        if kind == "iql":
            scalers["reward_scaler"] = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
        config = {"iql": algos.IQLConfig, "cloning": algos.BCConfig}[kind](**scalers)
    learner = config.create()
    learner.fit(
        d3rlpy.dataset.create_infinite_replay_buffer(logged, env=env),
        n_steps=OFFLINE_UPDATES,
        n_steps_per_epoch=OFFLINE_UPDATES,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    return {"return": mean_return(learner.predict, env_id, episodes)}


if __name__ == "__main__":
    task, *arguments = json.loads(sys.argv[1])
    print(json.dumps({"race": race, "offline": offline}[task](*arguments)))
