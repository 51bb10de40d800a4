"""The decision log: what servers decided, and the rewards that came for it."""
