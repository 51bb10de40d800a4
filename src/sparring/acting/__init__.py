"""Policies in environments and games: rollouts, whole episodes, search."""
