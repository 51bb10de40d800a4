description: Tic-tac-toe from nothing, in a minute on a laptop.
extends: connect-four
generations: 2

env: {name: tic_tac_toe}
model: {blocks: 1}
search: {considered: 9, simulations: 32}
collect: {opening_moves: 5}
train: {average: 50}
evaluate:
  # Good players only draw, so none could be shown to be better.
  gate: {kind: no-worse, margin: 0.1}
  opening_moves: 2
