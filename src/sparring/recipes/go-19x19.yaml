description: Go on the full board, sized for a cluster with accelerators.
method: selfplay
generations: 2

env: {name: go, size: 19, komi: 7.5}
model: {channels: 128, blocks: 10}
search: {simulations: 128}
collect:
  episodes: 32768
  shards: 16
  lag: 1
  parallel_games: 512
  opening_moves: 6
  full_search: 0.25
  quick_simulations: 16
train:
  steps: 5000
  batch_size: 2048
  learning_rate: 5e-4
  warmup_steps: 1000
  clip_norm: 5
  precision: bfloat16
  window: 16
  log_every: 100
evaluate:
  gate: {pairs: 200, batch: 40}
  pairs: 40
  simulations: 64
retention: {keep_generations: 32}
