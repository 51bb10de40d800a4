"""A finished game as plain data."""

from dataclasses import dataclass

import numpy as np

BLACK, WHITE = 1, -1
"""The player who moves first, and the other, in every game."""


@dataclass(frozen=True)
class Record:
    """Moves from a starting position. `size`, `komi` and `setup` are Go's, and 0 or empty else."""

    size: int
    komi: float
    setup: np.ndarray  # [P] int8: BLACK, WHITE or 0
    moves: np.ndarray  # [T] int16
    colours: np.ndarray  # [T] int8, who made each move; they need not alternate
    winner: int | None
    """BLACK, WHITE, 0 for a draw, or None if unknown: the moves then teach the policy alone."""
    margin: float | None = None
    """Black's lead after komi, if the game was counted."""
    search: np.ndarray | None = None  # [T, A], the distribution each move was chosen from
    weights: np.ndarray | None = None  # [T], of each move as a policy target; None means all 1
    played_out: bool = False
    """The last position was counted as it stands, so it shows who owns each point."""
    values: np.ndarray | None = None  # [T], Black's by the search; NaN where there was none
