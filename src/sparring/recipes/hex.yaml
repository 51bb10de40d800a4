description: Hex on 11×11, with the swap rule, in a few minutes on a laptop.
extends: othello
generations: 3

env: {name: hex}
model: {channels: 16}
collect: {episodes: 256, opening_moves: 2}
evaluate: {opponents: [random], opening_moves: 2}
