description: Go on a 7×7 board from nothing, in short generations, for a laptop.
method: selfplay
generations: 10

env: {name: go, size: 7, komi: 8.5}
model: {channels: 32, blocks: 3}
search: {simulations: 6, considered: 4}
collect: {episodes: 128}
train: {steps: 150, batch_size: 128, learning_rate: 2e-3, window: 2}
evaluate:
  gate: {pairs: 60}
  simulations: 8
  past_champions: 1
