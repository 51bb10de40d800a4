"""The T-Mazes."""
