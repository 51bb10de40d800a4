description: Go on a 5×5 board from nothing, in a few minutes on a laptop.
method: selfplay
generations: 3

env: {name: go, size: 5, komi: 7.5}
model: {channels: 32, blocks: 2}
search: {simulations: 16, considered: 8}
collect: {episodes: 2560}
train: {steps: 1400, batch_size: 128, learning_rate: 2e-3, window: 2}
evaluate:
  gate: {pairs: 128, batch: 32}
  pairs: 32
