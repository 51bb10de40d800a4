name: memory-mortar
description: From pixels, a GRU obeys a command that is no longer shown. Runs on a laptop (extra memory-gym).
method: memory
generations: 3

env:
  name: memory-gym
  id: MortarMayhem-Grid-v0
  options:
    command_count: [1]
    allowed_commands: 4
    command_show_duration: [1]
    explosion_delay: [3]
    reward_command_success: 1

model:
  kind: gru
  encoder: atari
  width: 128
  readout_width: 64

algorithm:
  kind: ppo
  rollout: 12
  gae_lambda: 1
  epochs: 2
  minibatches: 4

train:
  steps: 70
  batch_size: 32
  learning_rate: 0.0005
  log_every: 10

evaluate:
  pairs: 192
  gate: {batch: 32, score: success}
