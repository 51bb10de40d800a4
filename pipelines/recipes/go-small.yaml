description: Go on a 5×5 board from nothing, in a few minutes on a laptop.
method: selfplay
generations: 5

env: {size: 5, komi: 7.5}
network: {channels: 32, blocks: 2}
search: {simulations: 16, considered: 8}
collect: {games: 640}
train: {steps: 400, batch_size: 128, learning_rate: 2e-3, window: 4}
evaluate:
  gate: {pairs: 60}
  simulations: 8
  past_champions: 1
