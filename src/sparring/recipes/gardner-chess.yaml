description: Gardner's chess on 5×5, in a few minutes on a laptop.
extends: othello

env: {name: gardner_chess}
model: {blocks: 2}
search: {simulations: 8, least_spread: 0.3}
collect: {episodes: 384}
train: {steps: 300, value_lambda: 0.9, cache_megabytes: 1024}
evaluate: {opponents: [random], opening_moves: 2}
