extends: go-19x19
description: Go on the full board, on eight GPUs. Seven collect while one trains and judges.

collect: {shards: 7}
# The GPU's model is left to the cluster's profile.
cluster:
  train:
    accelerator: {kind: gpu, count: 1}
  collect:
    accelerator: {kind: gpu, count: 1}
  evaluate:
    accelerator: {kind: gpu, count: 1}
