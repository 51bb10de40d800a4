name: memory-procgen
description: Procgen's Maze in its memory mode, through EnvPool. For an accelerator (extra procgen).
method: memory
generations: 20

env:
  name: procgen
  id: MazeMemory-v0
  workers: 8

model:
  kind: agalite
  encoder: impala
  layers: 2
  readout_width: 256

algorithm:
  kind: ppo
  rollout: 256
  chunk: 128
  minibatches: 8
  discount: 0.999
  reward_scale: 0.1

train:
  steps: 300
  batch_size: 64
  learning_rate: 0.0005

evaluate:
  pairs: 128
  gate: {batch: 32}
