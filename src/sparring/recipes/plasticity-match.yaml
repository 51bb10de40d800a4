extends: plasticity-online
description: A plastic network learns delayed match-to-sample online. Runs on a laptop.

env:
  name: match-to-sample

algorithm:
  entropy_weight: {start: 0.9, factor: 0.99}

train:
  steps: 105
  learning_rate: 0.005
  decay: {factor: 0.76}
  transforms:
    parameters:
      - path: gamma_*
        name: set
        value: {kind: exponential, start: 0.47, factor: 0.7, steps: 100, delay: 100}
        optional: true
