name: memory-popgym
description: AGaLiTe balances POPGym's CartPole without seeing its speeds. Runs on a laptop (extra popgym).
method: memory
generations: 2

env:
  name: popgym
  id: popgym-PositionOnlyCartPoleEasy-v0

model:
  kind: agalite
  width: 32
  heads: 2
  head_size: 16
  expansion: 2
  readout_width: 32

algorithm:
  kind: ppo
  rollout: 64
  epochs: 2
  minibatches: 4
  reward_scale: 10.0
  anneal: {updates: 120, learning_rate: 0.0002}

train:
  steps: 60
  batch_size: 16
  learning_rate: 0.002
  log_every: 5

evaluate:
  pairs: 96
  gate: {batch: 48}
