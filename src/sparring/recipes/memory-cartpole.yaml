name: memory-cartpole
description: PPO with a GRU balances Gymnasium's CartPole. Runs on a laptop.
method: memory
generations: 3

env:
  name: gymnasium
  id: CartPole-v1

model:
  kind: gru
  width: 32
  readout_width: 64

algorithm:
  kind: ppo
  rollout: 64
  chunk: 8
  epochs: 4
  minibatches: 4
  entropy_weight: 0.003
  # Values near 1 instead of 100, so that the critic's error does not drown the actor's.
  reward_scale: 0.05
  anneal: {updates: 120, learning_rate: 0.0001}

train:
  steps: 40
  batch_size: 16
  learning_rate: 0.002
  log_every: 5

evaluate:
  actions: greedy
  pairs: 48
  gate: {batch: 16}
