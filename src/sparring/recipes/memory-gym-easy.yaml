extends: memory-gym
name: memory-gym-easy
description: Mystery Path with continuous movement. For an accelerator (extra memory-gym).

env:
  id: MysteryPath-v0
