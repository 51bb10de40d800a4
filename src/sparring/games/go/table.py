"""A game in progress on the host, for play with people and with other programs."""

from collections.abc import Callable

import numpy as np

from sparring.games.go.host import Board
from sparring.games.go.record import BLACK, Record
from sparring.seeds import Seed


class Table:
    def __init__(self, start: Board, komi: float) -> None:
        self.komi = komi
        self.moves: list[tuple[int, int]] = []
        """Colour and point."""
        self._boards = [start]

    @property
    def board(self) -> Board:
        return self._boards[-1]

    @property
    def is_over(self) -> bool:
        return [point for _, point in self.moves[-2:]] == [self.board.pass_move] * 2

    @property
    def to_play(self) -> int:
        """Whose turn it is if colours alternate."""
        return -self.moves[-1][0] if self.moves else BLACK

    def play(self, colour: int, point: int) -> None:
        """Raises `IllegalMoveError`."""
        board = self.board.copy()
        board.play(colour, point)
        self._boards.append(board)
        self.moves.append((colour, point))

    def undo(self) -> None:
        self.moves.pop()
        self._boards.pop()

    def counted(self) -> Record:
        """The game so far, with the result of counting the board as it stands."""
        margin = self.board.area() - self.komi
        return Record(
            size=self.board.size,
            komi=self.komi,
            setup=np.array(self._boards[0].stones, np.int8),
            moves=np.array([point for _, point in self.moves], np.int16),
            colours=np.array([colour for colour, _ in self.moves], np.int8),
            winner=int(np.sign(margin)),
            margin=margin,
            played_out=True,
        )


Mover = Callable[[Table, int, Seed], int]
"""Chooses a legal move for a colour."""
