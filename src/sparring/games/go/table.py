"""A game of Go in progress on the host."""

import re
from typing import Any

import numpy as np

from sparring.games.go.host import Board, parse_vertex, vertex
from sparring.games.go.notation import SGF
from sparring.games.record import BLACK, Record
from sparring.games.table import Table


class GoTable(Table):
    def __init__(self, start: Board, komi: float) -> None:
        super().__init__(start, SGF)
        self.komi = komi

    @property
    def board(self) -> Board:
        return self.positions[-1]

    @property
    def is_over(self) -> bool:
        return [point for _, point in self.moves[-2:]] == [self.board.pass_move] * 2

    @property
    def to_play(self) -> int:
        """Whose turn it is if colours alternate."""
        return -self.moves[-1][0] if self.moves else BLACK

    def after(self, colour: int, action: int) -> Board:
        board = self.board.copy()
        board.play(colour, action)
        return board

    def counted(self) -> Record:
        record = Record.of(self.moves, self.komi, self.positions[0].stones)
        return record.counted(self.board.area() - self.komi)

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
