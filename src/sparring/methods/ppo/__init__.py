"""Plain PPO, with defaults for an environment of your own."""
