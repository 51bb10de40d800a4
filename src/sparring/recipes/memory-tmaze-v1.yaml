extends: memory-tmaze
name: memory-tmaze-v1
description: The same agent in the T-Maze that does not show the position. Runs on a laptop.

env:
  name: tmazev1
