name: dqn-cartpole
description: Double DQN with a replay that outlives each generation.
method: dqn_settings:DqnRecipe
generations: 4
env: {name: gymnasium, id: CartPole-v1}
replay: {capacity: 50000, steps: 16, updates: 128, batch_size: 64, horizon: 4}
train: {steps: 50, batch_size: 16, learning_rate: 0.001, clip_norm: 10, weight_decay: 0}
evaluate: {actions: greedy, pairs: 32}
