description: Learns to push a puck to a pictured goal, from a few demonstrations and its own tries.
method: goal
generations: 6

env: {name: tabletop}

data:
  demonstrations: 50
  # In hindsight, a failure shows how to put the puck where it did end up.
  mixture: {train: 0.2, success: 0.5, failure: 0.3}
  shuffle: 200000
augment: null

model:
  encoder: [0]
  width: 16
  stem: patches
  pooling: spatial-softmax
  hidden: [128, 128, 128]
  dropout: 0

collect:
  episodes: 1024
  temperature: 0.4

train:
  steps: 1000
  batch_size: 128
  window: 2
  learning_rate: 0.005
  warmup_steps: 50
  decay: {kind: cosine, steps: 7000, factor: 0.1}
  clip_norm: 1
  log_every: 100

evaluate:
  pairs: 500
  gate: {pairs: 1000, batch: 250}
