"""Stable-Baselines3's side of `benchmarks.beside_sb3`. It runs in an environment of its own."""

import json
import sys
import time

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

if __name__ == "__main__":
    torch.set_num_threads(1)
    seed = int(sys.argv[1])
    envs = make_vec_env(
        "CartPole-v1",
        16,
        seed,
        wrapper_class=gym.wrappers.TransformReward,
        wrapper_kwargs={"func": lambda reward: 0.05 * reward},
    )
    model = PPO(
        "MlpPolicy", envs, 0.002, n_steps=64, batch_size=256, n_epochs=4, ent_coef=0.003, seed=seed
    )
    model.learn(5 * 1024)
    started = time.perf_counter()
    model.learn(35 * 1024, reset_num_timesteps=False)
    rate = 35 * 1024 / (time.perf_counter() - started)
    mean, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 16, seed + 100), 48)
    print(json.dumps({"rate": rate, "return": float(mean)}))
