"""Hindsight: a transition's goal is a later frame of its own episode."""

import numpy as np

from sparring.methods.goal.data_settings import Goals


def usable(settings: Goals, lengths: np.ndarray) -> np.ndarray:
    """How many transitions of episodes with these numbers of frames can be given a goal."""
    dropped = settings.delta[0] if settings.sampler == "delta" else 0
    return np.maximum(lengths - 1 - dropped, 0)


def goal_frames(
    settings: Goals, steps: np.ndarray, lengths: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For the transitions from `steps` of episodes with `lengths` frames, a frame after each."""
    draw = random.random(len(steps))
    if settings.sampler == "delta":
        low, high = steps + settings.delta[0], np.minimum(steps + settings.delta[1], lengths)
        return np.maximum(low + (draw * (high - low)).astype(int), steps + 1)
    later = lengths - 2 - steps  # transitions after this one
    if settings.sampler == "geometric":
        # The inverse of the truncated law's distribution function.
        ahead = np.log1p(-draw * (1 - settings.discount**later)) / np.log(settings.discount)
    else:
        ahead = draw * (later if settings.sampler == "uniform" else lengths - 2)
    distance = np.minimum(1 + ahead.astype(int), later)
    return steps + 1 + np.where(random.random(len(steps)) < settings.reached, 0, distance)
