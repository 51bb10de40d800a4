name: chaos
description: The least Go that has every stage, several shards and checkpoints inside training.
method: selfplay
cpu_devices: 1

env: {size: 5}
model: {channels: 8, blocks: 1}
search: {simulations: 2}
collect: {episodes: 48, shards: 3, parallel_games: 4}
train: {steps: 400, batch_size: 16, window: 2, checkpoint_seconds: 0.1}
evaluate:
  gate: {pairs: 4, batch: 4}
  pairs: 4
  opponents: [random]
  past_champions: 0
