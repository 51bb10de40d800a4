description: Connect Four from nothing, in a few minutes on a laptop.
method: selfplay
generations: 4

env: {name: connect_four}
model: {channels: 32, blocks: 4}
search: {simulations: 16, considered: 4}
collect: {episodes: 2048, opening_moves: 8}
train:
  steps: 800
  optimizer: muon
  learning_rate: 2e-3
  window: 4
  value_lambda: 0.9
  average: 200
evaluate:
  gate: {pairs: 100, batch: 32}
  opening_moves: 4
  past_champions: 0
