name: plasticity-online
description: A plastic network learns pair association online, through traces. Runs on a laptop.
method: plasticity
generations: 3

env:
  name: pair-association
  pairs: 5
  hops: 2

algorithm:
  mode: online
  discount: 0.9
  entropy_weight: {kind: exponential, start: 0.1, factor: 0.9, steps: 100, delay: 100}

train:
  steps: 100
  learning_rate: 0.008
  decay: {kind: exponential, factor: 0.97, steps: 100, delay: 100}
  transforms:
    parameters:
      - path: gamma_*
        name: set
        value: {kind: exponential, start: 0.01, factor: 0.9, steps: 100, delay: 100}
        optional: true

evaluate:
  pairs: 1600
  gate: {pairs: 800, batch: 400}
  metrics:
    - {name: accuracy}
    - {name: confusion}
    - {name: mean, field: value}
    - {name: mean, field: probability}
    - {name: schedules}
