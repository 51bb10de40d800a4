"""The one training loop: mesh, optimiser, checkpoints, many hosts."""
