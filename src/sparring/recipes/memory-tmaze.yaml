name: memory-tmaze
description: AGaLiTe learns to carry a cue down a T-Maze of 10 cells. Runs on a laptop.
method: memory
generations: 3

env:
  name: tmazev2
  length: 10
  time_limit: 100

model:
  kind: agalite
  layers: 1
  width: 32
  heads: 2
  head_size: 16
  expansion: 2
  frequencies: 2
  window: 16
  readout_width: 32

algorithm:
  kind: a2c
  rollout: 32
  entropy_weight: 0.01
  # At a constant rate, A2C now and then forgets the cue again.
  anneal: {updates: 1200, learning_rate: 0.0001}

train:
  steps: 400
  batch_size: 16
  learning_rate: 0.002

evaluate:
  pairs: 200
  gate: {batch: 100}
