extends: plasticity-online
description: A plastic network learns the radial maze online. Runs on a laptop.

env:
  name: radial-maze

algorithm:
  entropy_weight: {start: 0.9, factor: 0.65}

train:
  steps: 105
  learning_rate: 0.005
  decay: {factor: 0.98}
  transforms:
    parameters:
      - path: gamma_*
        name: set
        value: {kind: exponential, start: 0.01, factor: 0.94, steps: 100, delay: 100}
        optional: true
