name: meta-snake-published
description: Meta-gradient A2C with the outer critic on Snake at the published size, for a cluster.
method: metagradient
generations: 10 # 29,200 updates in all

env: {name: snake, size: 6, time_limit: 500}
model:
  channels: 32
  actor: {hidden: [64, 64]}
  critic: {hidden: [128, 128]}
rollout: {steps: 5}
algorithm: {discount: 0.8, gae_lambda: 0.95, value_weight: 0.5, entropy_weight: 0.01}
meta: {algorithm: mgrl, outer_critic: true}

train:
  steps: 2920
  batch_size: 512
  optimizer: rmsprop
  learning_rate: 0.0005
  log_every: 146

evaluate:
  pairs: 512
  gate: {pairs: 512, batch: 512}

cluster:
  train:
    accelerator: {kind: gpu, count: 1}
