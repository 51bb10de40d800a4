description: Gardner's chess on 5×5, in a few minutes on a laptop.
extends: othello

env: {name: gardner_chess}
model: {blocks: 2}
train: {cache_megabytes: 1024}
evaluate: {opponents: [random], opening_moves: 2}
