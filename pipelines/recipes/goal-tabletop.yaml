description: Learns to push a puck to a pictured goal, from a few demonstrations and its own tries.
method: goal
generations: 4

env: {name: tabletop}

data:
  demonstrations: 50
  mixture: {train: 0.2, success: 0.6, failure: 0.2}
  shuffle: 200000
goals: {commanded: 0.5}
augment: null

model:
  encoder: [0]
  width: 32
  stem: patches
  pooling: spatial-softmax
  hidden: [128, 128]
  dropout: 0

collect:
  episodes: 1024
  temperature: 0.25

train:
  steps: 1500
  batch_size: 128
  learning_rate: 0.003
  warmup_steps: 50
  clip_norm: 1
  log_every: 100

evaluate:
  pairs: 400
  gate: {pairs: 400, batch: 200}
