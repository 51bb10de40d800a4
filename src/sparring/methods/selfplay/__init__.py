"""Go by self-play: search, replay, and a policy-and-value network."""
