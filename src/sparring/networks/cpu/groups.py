"""On a CPU, a batch of games is searched in small groups, so that idle boards cost nothing.

For 192 games of 9×9 Go on two devices, searching every board would be 2.1 times the work, and
searching groups that are not full 1.13 times. An accelerator takes the whole batch at once.
"""

import jax
import numpy as np

GROUP = 16


def idle_boards_are_free() -> bool:
    return jax.default_backend() == "cpu"


def group_size(boards: int) -> int:
    return min(boards, GROUP) if idle_boards_are_free() else boards


def surplus(
    wanted: np.ndarray,  # [devices, B]
    moves: np.ndarray,  # [devices, B], made so far
    size: int,
) -> np.ndarray:
    """The boards that should wait a turn, so that all devices have equally many full groups.

    Those furthest on wait, so that the last games of a shard end together.
    """
    room = max(wanted.sum(axis=1).min() // size, 1) * size
    place = np.where(wanted, moves, np.inf).argsort(axis=1, kind="stable").argsort(axis=1)
    return np.asarray(wanted & (place >= room))
