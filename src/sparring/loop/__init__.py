"""The loop: a run's graph of steps, and what each step does."""
