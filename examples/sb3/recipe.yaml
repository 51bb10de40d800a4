name: sb3-pendulum
description: Stable-Baselines3's SAC on Pendulum.
method: external
code: .
train:
  command: [python, train.py]
evaluate:
  command: [python, score.py]
  pairs: 50
  gate: {pairs: 100, batch: 50}  # Each batch is a call, and each call imports PyTorch.
params:
  env: Pendulum-v1
  steps: 6000
  sac: {learning_rate: 2e-3, gamma: 0.98, batch_size: 128, policy_kwargs: {net_arch: [64, 64]}}
