name: memory-gym
description: The published Mystery Path from pixels, with 150M steps. For an accelerator (extra memory-gym).
method: memory
generations: 20

env:
  name: memory-gym
  id: MysteryPath-Grid-v0
  options: {show_origin: true, show_goal: true, reward_path_progress: 0.1}
  workers: 8

model:
  kind: agalite
  encoder: atari
  layers: 4
  width: 128
  heads: 4
  head_size: 64
  expansion: 4
  frequencies: 2
  window: 128
  readout_width: 256
  policy_gain: 1.414

algorithm:
  kind: ppo
  rollout: 128
  epochs: 3
  minibatches: 8
  clip: 0.2
  entropy_weight: 0.0003

train:
  steps: 458
  batch_size: 128
  learning_rate: 0.00025
  clip_norm: 5.0

evaluate:
  pairs: 128
  gate: {batch: 32}
