name: sb3-pendulum
description: Stable-Baselines3's SAC on Pendulum.
method: external
code: .
train:
  command: [python, train.py]
evaluate:
  command: [python, score.py]
  params: {env: Pendulum-v1}  # The trainer gets these too.
  pairs: 100
  gate: {batch: 100}  # Each batch is a call, and each call imports PyTorch.
params:
  steps: 6000
  sac:
    buffer_size: 100000  # Each checkpoint holds the replay.
    learning_rate: 2e-3
    gamma: 0.98
    batch_size: 128
    policy_kwargs: {net_arch: [64, 64]}
