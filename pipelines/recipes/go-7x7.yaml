description: Go on a 7×7 board from nothing, in short generations, for a laptop.
method: selfplay
generations: 10

env: {size: 7, komi: 8.5}
network: {channels: 32, blocks: 3}
search: {simulations: 16, considered: 8}
collect: {games: 96}
train: {steps: 150, batch_size: 128, learning_rate: 2e-3, window: 4}
evaluate:
  gate: {pairs: 60}
  simulations: 8
  past_champions: 1
