"""A game in progress on the host, for play with people and with other programs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from sparring.common.seeds import Seed
from sparring.games.notation import Notation
from sparring.games.record import Moves, Record


class IllegalMoveError(ValueError):
    """Its message is the reason, such as `the point is occupied`."""


class Table(ABC):
    """It keeps the moves and each position. A game supplies its rules and its words."""

    def __init__(self, start: Any, notation: Notation) -> None:
        self.moves: Moves = []
        self.positions, self.notation = [start], notation

    def play(self, colour: int, action: int) -> None:
        self.positions.append(self.after(colour, action))
        self.moves.append((colour, action))

    def undo(self) -> None:
        self.moves.pop()
        self.positions.pop()

    @abstractmethod
    def after(self, colour: int, action: int) -> Any:
        """The position that a move leads to. Raises `IllegalMoveError`."""

    @property
    @abstractmethod
    def is_over(self) -> bool: ...

    @property
    @abstractmethod
    def to_play(self) -> int: ...

    @abstractmethod
    def counted(self) -> Record:
        """The game so far, with the result of ending it as it stands."""

    @abstractmethod
    def observation(self, colour: int) -> dict[str, Any]:
        """The position as `Rules.observation` describes it, with `colour` to move."""

    @abstractmethod
    def diagram(self) -> str: ...

    def stones(self) -> list[int] | None:
        """Each point's colour, if the report can draw the position as a Go board."""
        return None

    @abstractmethod
    def name(self, action: int) -> str:
        """Of a move in this position."""

    @abstractmethod
    def parse(self, text: str) -> int | None:
        """The move that someone typed, in lower case."""

    @abstractmethod
    def instructions(self) -> str:
        """How to type a move."""


Mover = Callable[[Table, int, Seed], int]
"""Chooses a legal move for a colour."""
