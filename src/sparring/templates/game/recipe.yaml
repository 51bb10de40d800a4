description: Kalah by self-play.
method: selfplay
generations: 4

env: {name: "kalah:Kalah"}
model: {channels: 32, blocks: 2}
search: {simulations: 16, considered: 4}
collect: {episodes: 512}
train: {steps: 400, optimizer: muon, learning_rate: 2e-3, window: 3, value_lambda: 0.9}
evaluate:
  gate: {pairs: 100}
  opening_moves: 4
