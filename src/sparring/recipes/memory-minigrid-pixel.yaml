name: memory-minigrid-pixel
description: MiniGrid's memory task from the pixels of the agent's view. For an accelerator (extra minigrid).
method: memory
generations: 10

env:
  name: minigrid-pixel
  id: MiniGrid-MemoryS11-v0
  workers: 4

model:
  kind: agalite
  encoder: atari
  layers: 2

algorithm:
  kind: ppo
  rollout: 128

train:
  steps: 120
  batch_size: 64
  learning_rate: 0.00025

evaluate:
  pairs: 128
  gate: {batch: 32}
