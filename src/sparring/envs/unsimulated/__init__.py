"""The spaces of a task that has no simulator."""
