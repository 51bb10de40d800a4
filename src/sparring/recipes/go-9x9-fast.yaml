description: Go on a 9×9 board from nothing, as strong as an hour on a laptop allows.
method: selfplay
generations: 40

env: {name: go, size: 9, komi: 7.5}
model: {channels: 32, blocks: 3, liberties: true}
search: {simulations: 8, considered: 4, least_spread: 0.3}
collect: {episodes: 256, opening_moves: 4, decided_at: 0.9}
train:
  steps: 150
  batch_size: 128
  optimizer: muon
  learning_rate: 3e-3
  window: 4
  cache_megabytes: 512
  value_lambda: 0.92
  average: 50
evaluate:
  gate: {kind: no-worse, margin: 0.15, pairs: 32, batch: 16}
  simulations: 4
  opponents: []
  past_champions: 0
