description: Go on a 9×9 board, for a workstation or one accelerator; add SGF records to warm-start it.
method: selfplay
generations: 4

env: {name: go, size: 9, komi: 7.5}
model: {channels: 32, blocks: 3}
search: {simulations: 32}
collect: {episodes: 1024, shards: 2, opening_moves: 4}
train: {steps: 1000, batch_size: 256, learning_rate: 1e-3, warmup_steps: 100}
