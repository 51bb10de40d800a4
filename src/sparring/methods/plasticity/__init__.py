"""Plastic networks, trained by an actor-critic online or from whole episodes."""
