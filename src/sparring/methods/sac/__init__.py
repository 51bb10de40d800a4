"""A soft actor-critic that learns from its own steps, from logs, or from both."""
