name: meta-chain
description: Meta-gradient A2C learns to be far-sighted on the Discounting Chain. Runs on a laptop.
method: metagradient
generations: 2

env: {name: discounting-chain}
model:
  actor: {hidden: []}
  critic: {exact: true}
rollout: {steps: 100} # one whole episode
algorithm: {discount: 0.95, gae_lambda: 0.0, value_weight: 0.0, entropy_weight: 0.005}

meta:
  algorithm: mgrl
  outer_critic: true # with false, the discount falls to 0.9 and the agent takes the quickest reward
  min_discount: 0.9
  learning_rate: 0.1
  clip_norm: null
  root_epsilon: 0.0 # the meta-gradients here are about 1e-9
  outer: {discount: 1.0, gae_lambda: 0.0, entropy_weight: 0.005}
  bmg: {match: first}

train:
  steps: 5000
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.5
  log_every: 50

evaluate:
  pairs: 512
  gate: {pairs: 512, batch: 512, score: sampled_return}
