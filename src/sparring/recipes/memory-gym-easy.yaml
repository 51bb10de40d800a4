extends: memory-gym
name: memory-gym-easy
description: Mystery Path with its origin and goal shown. For an accelerator (extra memory-gym).

env:
  id: MysteryPath-v0
  options: {show_origin: true, show_goal: true, reward_path_progress: 0.1}
