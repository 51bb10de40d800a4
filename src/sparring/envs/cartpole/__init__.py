"""CartPole, compiled."""
