description: Go on a 9×9 board from nothing, in about an hour on a laptop.
method: selfplay
generations: 96

env: {name: go, size: 9, komi: 7.5}
model: {channels: 32, blocks: 4, liberties: true}
search: {simulations: 12, considered: 6, score_weight: 0.3, prune: true}
collect:
  episodes: 320
  parallel_games: 80
  temperature: 0.7
  opening_moves: 4
  quick_simulations: 6
  quick_generations: 12
  decided_at: 0.85
  play_out: 0.1
train:
  steps: 400
  optimizer: muon
  learning_rate: 3e-3
  decay: {kind: cosine, delay: 16000, steps: 22400, factor: 0.1}
  weight_decay: 0.01
  window: 12
  window_share: 0.25
  cache_megabytes: 512
  value_lambda: 0.94
  ownership_weight: 3
  average: 100
evaluate:
  gate: {kind: no-worse, margin: 0.25, pairs: 16}
  simulations: 4
  opponents: []
  past_champions: 0
cluster: {pack: run}
