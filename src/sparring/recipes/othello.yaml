description: Othello from nothing, in a few minutes on a laptop.
extends: connect-four
generations: 3

env: {name: othello}
model: {blocks: 3}
search: {simulations: 6}
collect: {episodes: 256, opening_moves: 4}
train: {steps: 200, learning_rate: 3e-3, window: 3, value_lambda: 1, average: 50}
evaluate:
  gate: {batch: 16}
  pairs: 16
