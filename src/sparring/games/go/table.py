"""A game of Go in progress on the host."""

import re
from typing import Any

import numpy as np

from sparring.games import table
from sparring.games.go.host import Board, IllegalMoveError, parse_vertex, vertex
from sparring.games.record import BLACK, Record

Mover = table.Mover

_WHY_NOT = {
    "occupied": "That point is occupied.",
    "ko": "Ko: play elsewhere first.",
    "suicide": "That would be suicide.",
}


class Table(table.Table):
    def __init__(self, start: Board, komi: float) -> None:
        self.komi = komi
        self.moves = []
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

    def why_illegal(self, colour: int, action: int) -> str | None:
        try:
            self.board.copy().play(colour, action)
        except IllegalMoveError as error:
            return _WHY_NOT[str(error)]
        return None

    def observation(self, colour: int) -> dict[str, Any]:
        """Ko and a pass matter only to the other colour."""
        board, moves = self.board, self.moves
        decisive = board.pass_move + 0.5  # no larger komi changes a result
        return {
            "stones": np.reshape(board.stones, (board.size, board.size)),
            "to_play": colour,
            "komi": min(max(self.komi, -decisive), decisive),
            "ko": board.ko[1] if board.ko and board.ko[0] == colour else -1,
            "last_move": moves[-1][1] if moves and moves[-1][0] != colour else -1,
        }

    def diagram(self) -> str:
        return self.board.diagram()

    def stones(self) -> list[int]:
        return self.board.stones

    def name(self, action: int) -> str:
        return vertex(action, self.board.size)

    def parse(self, text: str) -> int | None:
        size = self.board.size
        if numbers := re.fullmatch(r"([0-9]{1,2})[\s,]+([0-9]{1,2})", text):
            row, column = int(numbers[1]), int(numbers[2])
            return row * size + column if max(row, column) < size else None
        return parse_vertex("pass" if text == "p" else text, size)

    def instructions(self) -> str:
        return (
            f"Black is X, and the komi is {self.komi:g}. Type a point such as C3, or `row col` "
            "counted from 0 at the top left.\n"
            "p passes. Capture dead stones before passing: all stones count."
        )
