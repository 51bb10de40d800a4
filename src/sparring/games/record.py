"""A finished game as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

BLACK, WHITE = 1, -1
"""The player who moves first, and the other, in every game."""

Moves = list[tuple[int, int]]
"""The colour and the action of each move."""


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

    @classmethod
    def of(cls, moves: Moves, komi: float = 0.0, setup: Sequence[int] = ()) -> Self:
        """A game without a result."""
        colours, actions = np.array(moves, np.int16).reshape(-1, 2).T
        size = math.isqrt(len(setup))
        return cls(size, komi, np.array(setup, np.int8), actions, colours.astype(np.int8), None)

    def made(self) -> Moves:
        return list(zip(self.colours.tolist(), self.moves.tolist(), strict=True))

    def counted(self, margin: float) -> Self:
        """The game with the result of its last position."""
        return replace(self, winner=int(np.sign(margin)), margin=round(margin, 3), played_out=True)

    def resigned(self, loser: int) -> Self:
        return replace(self, winner=-loser, margin=None, played_out=False)
