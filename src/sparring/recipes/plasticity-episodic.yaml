extends: plasticity-online
description: A plastic network learns pair association from whole episodes. Runs on a laptop.

algorithm:
  mode: episodic
