"""A game in progress on the host, for play with people and with other programs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from sparring.common.seeds import Seed
from sparring.games.record import Record


class Table(ABC):
    moves: list[tuple[int, int]]
    """Colour and action."""

    @property
    @abstractmethod
    def is_over(self) -> bool: ...

    @property
    @abstractmethod
    def to_play(self) -> int: ...

    @abstractmethod
    def play(self, colour: int, action: int) -> None: ...

    @abstractmethod
    def undo(self) -> None: ...

    @abstractmethod
    def why_illegal(self, colour: int, action: int) -> str | None:
        """A sentence, or None for a legal move."""

    @abstractmethod
    def counted(self) -> Record:
        """The game so far, with the result of ending it as it stands."""

    @abstractmethod
    def observation(self, colour: int) -> dict[str, Any]:
        """The position as `BatchedGame.observation` describes it, with `colour` to move."""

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
