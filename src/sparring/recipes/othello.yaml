description: Othello from nothing, in a few minutes on a laptop.
extends: connect-four
generations: 6

env: {name: othello}
model: {blocks: 3}
search: {simulations: 8}
collect: {episodes: 384, opening_moves: 4}
train: {steps: 300, learning_rate: 3e-3, window: 3, value_lambda: 0.9, average: 50}
evaluate:
  gate: {batch: 16}
  pairs: 16
