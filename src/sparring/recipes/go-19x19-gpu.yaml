extends: go-19x19
description: Go on the full board, trained on four nodes of four GPUs. Needs JobSet.

train: {hosts: 4}
# The GPU's model is left to the cluster's profile.
cluster:
  train:
    accelerator: {kind: gpu, count: 4}
  collect:
    accelerator: {kind: gpu, count: 1}
  evaluate:
    accelerator: {kind: gpu, count: 1}
