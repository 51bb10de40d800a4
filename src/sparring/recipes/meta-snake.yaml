name: meta-snake
description: Meta-gradient A2C with the outer critic on Snake, in small networks. Runs on a laptop.
method: metagradient
generations: 2

env: {name: snake}
model:
  channels: 16
  actor: {hidden: [64]}
  critic: {hidden: [64]}
meta: {algorithm: mgrl, outer_critic: true}

train:
  steps: 1000
  batch_size: 64
  learning_rate: 0.002

evaluate:
  pairs: 128
  gate: {batch: 128}
