extends: go-19x19
description: Go on the full board, trained on a TPU v5e slice of four hosts. Needs JobSet.

collect: {shards: 4}
train: {hosts: 4}
cluster:
  train:
    accelerator: {kind: tpu, type: tpu-v5-lite-podslice, count: 4, topology: 4x4}
  # A shard or a match is one pod, so these take slices of one host.
  collect:
    accelerator: {kind: tpu, type: tpu-v5-lite-podslice, count: 4, topology: 2x2}
  evaluate:
    accelerator: {kind: tpu, type: tpu-v5-lite-podslice, count: 4, topology: 2x2}
