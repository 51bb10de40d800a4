description: SOAR's goal-conditioned policy on Bridge V2 and robots' own episodes. Set data.sources.
method: goal

data:
  mixture: {train: 0.8, success: 0.2, failure: 0}
  validation: val
  features:
    # The older copy in Open X-Embodiment. Its held-out split is `test`.
    bridge:
      image: observation/image
      action: [action/world_vector, action/rotation_delta, action/open_gripper]
      instruction: observation/natural_language_instruction
      embedding: observation/natural_language_embedding

actions: {motion: state, angles: [3, 4, 5], gripper: true}

model:
  encoder: resnet-34
  std: [1, 1, 1, 1, 1, 1, 0.1]

train:
  steps: 200000 # Enough to outlast the start of a step on eight H100s.
  batch_size: 512
  precision: bfloat16 # In float32 an update would not fit an L4.
  optimizer: [{name: scale_by_adam, b2: 0.98}]
  learning_rate: 3e-4
  warmup_steps: 2000
  decay: {kind: cosine, delay: 2000, steps: 1998000}
  weight_decay: 0.001
  clip_norm: 1
  log_every: 1000
