name: memory-maze
description: The 9×9 Memory Maze in three dimensions. For an accelerator (extra memory-maze).
method: memory
generations: 20

env:
  name: memory-maze
  size: 9
  workers: 16

model:
  kind: agalite
  encoder: impala
  layers: 4
  readout_width: 256

algorithm:
  kind: ppo
  rollout: 500
  chunk: 125
  minibatches: 8
  entropy_weight: 0.001

train:
  steps: 600
  batch_size: 16
  learning_rate: 0.00025

evaluate:
  # The simulator is slow, so the gate is short. It could miss a disaster in 1 episode of 20.
  gate: {pairs: 40}
