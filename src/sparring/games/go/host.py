"""Go's rules in plain Python, for reading records and talking to people and other programs.

They are the rules of the compiled board: simple ko, no suicide, area scoring. Here colours need
not alternate, and play may go on after two passes.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np

from sparring.games.record import BLACK, WHITE
from sparring.games.table import IllegalMoveError

EMPTY = 0
COLUMNS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"


class Board:
    def __init__(self, size: int, setup: Iterable[int] | None = None) -> None:
        self.size = size
        self.pass_move = size * size
        self.stones = [EMPTY] * size * size if setup is None else [int(each) for each in setup]
        self.ko: tuple[int, int] | None = None
        """The colour and point of the one move that ko forbids now."""
        self._neighbours = _neighbours(size)

    def copy(self) -> "Board":
        board = Board(self.size, self.stones)
        board.ko = self.ko
        return board

    def play(self, colour: int, point: int) -> None:
        """Makes a move, or raises `IllegalMoveError` and leaves the board as it was."""
        if point == self.pass_move:
            self.ko = None
            return
        stones, around = self.stones, self._neighbours[point]
        if stones[point]:
            raise IllegalMoveError("the point is occupied")
        if self.ko == (colour, point):
            raise IllegalMoveError("it retakes a ko at once")
        stones[point] = colour
        enemies = [each for each in around if stones[each] == -colour]
        captured = [stone for each in enemies for stone in self._capture(each)]
        if not captured and self._smothered(point):
            stones[point] = EMPTY
            raise IllegalMoveError("it is suicide")
        is_ko = len(captured) == 1 and len(enemies) == len(around)
        self.ko = (-colour, captured[0]) if is_ko else None

    def force(self, colour: int, point: int) -> None:
        """Puts a stone on an empty point as laxer rules do: despite ko, and removing a suicide."""
        self.stones[point] = colour
        for each in self._neighbours[point]:
            if self.stones[each] == -colour:
                self._capture(each)
        self._capture(point)
        self.ko = None

    def is_legal(self, colour: int, point: int) -> bool:
        try:
            self.copy().play(colour, point)
        except IllegalMoveError:
            return False
        return True

    def has_stones_without_liberties(self) -> bool:
        """Only setup stones can be so."""
        return any(stone and self._smothered(point) for point, stone in enumerate(self.stones))

    def area(self) -> int:
        """Black's stones and enclosed points less White's. No stone counts as dead."""
        total, seen = sum(self.stones), set()
        for start, stone in enumerate(self.stones):
            if stone or start in seen:
                continue
            region, borders = [start], set()
            seen.add(start)
            for point in region:
                for each in self._neighbours[point]:
                    if self.stones[each]:
                        borders.add(self.stones[each])
                    elif each not in seen:
                        seen.add(each)
                        region.append(each)
            total += len(region) * sum(borders)
        return total

    def diagram(self) -> str:
        """The board as text, Black as X and White as O."""
        size = self.size
        lines = ["   " + " ".join(COLUMNS[:size])]
        for row in range(size):
            marks = " ".join(".XO"[stone] for stone in self.stones[row * size : (row + 1) * size])
            lines.append(f"{size - row:2} {marks} {size - row}")
        return "\n".join([*lines, lines[0]])

    def _smothered(self, start: int) -> list[int]:
        """The group at `start` if it has no liberty, else nothing."""
        stones, colour = self.stones, self.stones[start]
        group, seen = [start], {start}
        for point in group:
            for each in self._neighbours[point]:
                if not stones[each]:
                    return []
                if stones[each] == colour and each not in seen:
                    seen.add(each)
                    group.append(each)
        return group

    def _capture(self, start: int) -> list[int]:
        group = self._smothered(start) if self.stones[start] else []
        for point in group:
            self.stones[point] = EMPTY
        return group


def vertex(point: int, size: int) -> str:
    """A move as players and GTP name it: `pass`, or such as `D4`, counted from the bottom left."""
    row, column = divmod(point, size)
    return "pass" if row == size else f"{COLUMNS[column]}{size - row}"


def parse_colour(text: str) -> int | None:
    return {"b": BLACK, "black": BLACK, "w": WHITE, "white": WHITE}.get(text.lower())


def parse_vertex(text: str, size: int) -> int | None:
    """The move that `vertex` names so, in either case; None if there is none."""
    return _points(size).get(text.upper())


def handicap_points(stones: int, size: int) -> list[int] | None:
    """The standard placement, as GTP defines it; None if the board has none for so many."""
    most = 0 if size < 7 else 4 if size == 7 or size % 2 == 0 else 9
    if not 2 <= stones <= most:
        return None
    near = 2 if size < 13 else 3
    middle, far = size // 2, size - 1 - near
    corners = [(far, near), (near, far), (near, near), (far, far)]
    sides = [(middle, near), (middle, far), (far, middle), (near, middle)]
    centre = [(middle, middle)] if stones >= 5 and stones % 2 else []
    points = (corners + sides)[: stones - len(centre)] + centre
    return [row * size + column for row, column in points]


@cache
def _points(size: int) -> dict[str, int]:
    return {vertex(point, size).upper(): point for point in range(size * size + 1)}


def neighbour_table(size: int) -> np.ndarray:  # [P + 1, 4]; P stands for "off the board"
    points = size * size
    grid = np.pad(np.arange(points).reshape(size, size), 1, constant_values=points)
    sides = [grid[:-2, 1:-1], grid[2:, 1:-1], grid[1:-1, :-2], grid[1:-1, 2:]]
    return np.vstack([np.stack(sides, -1).reshape(points, 4), [[points] * 4]]).astype(np.int32)


@cache
def _neighbours(size: int) -> list[list[int]]:
    return [around[around < size * size].tolist() for around in neighbour_table(size)]
