extends: go-19x19
description: Go on the full board, on eight GPUs. Seven collect while one trains and judges.

# A long generation makes little of each step's start.
collect: {episodes: 57344, shards: 7}
train: {steps: 8000}
# The GPU's model is left to the cluster's profile.
cluster:
  train:
    accelerator: {kind: gpu, count: 1}
  collect:
    accelerator: {kind: gpu, count: 1}
  evaluate:
    accelerator: {kind: gpu, count: 1}
