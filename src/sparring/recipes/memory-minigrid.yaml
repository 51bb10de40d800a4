name: memory-minigrid
description: A GRU matches an object that it saw earlier, in MiniGrid's one-hot view. Runs on a laptop (extra minigrid).
method: memory
generations: 3

env:
  name: minigrid-onehot
  id: MiniGrid-MemoryS7-v0
  # With the usual view of 7, the cue can be seen from the junction and no memory is needed.
  view: 5
  moves_only: true

model:
  kind: gru
  width: 64
  heads: 2
  head_size: 16
  expansion: 2
  readout_width: 64

algorithm:
  kind: ppo
  rollout: 32
  chunk: 16
  epochs: 4
  minibatches: 4
  entropy_weight: 0.03
  # Or the untrained critic promises more than any ending pays, and the agent learns to dither.
  reward_scale: 4
  # Without these two, one large late update can undo what was learned.
  target_kl: 0.05
  anneal: {updates: 300, learning_rate: 0.0002, entropy_weight: 0.01}

train:
  steps: 100
  batch_size: 32
  learning_rate: 0.002
  log_every: 10

evaluate:
  pairs: 192
  gate: {batch: 96}
