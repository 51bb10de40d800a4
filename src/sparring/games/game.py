"""The class that a user's own board game extends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

State = Any
"""One position: arrays, alone or in named tuples and dicts."""

Symmetry = tuple[np.ndarray, np.ndarray]
"""The point, and the action, that lands on each when the board is turned or mirrored."""


class Game(ABC):
    """The rules of a game for two players, with turns, no chance and nothing hidden.

    A state is any tree of arrays. All methods but `name` and `draw` are compiled by JAX.
    """

    max_moves = 512
    """A game that lasts this long is a draw."""
    actions_per_point = 0
    """With k, action `k * (row * columns + column) + i` is made at that point of the observation,
    and any others come last. The network then learns faster."""
    sides = ("First", "Second")
    """What the two players are called."""

    @abstractmethod
    def start(self) -> State:
        """The position before the first move."""

    @abstractmethod
    def to_play(self, state: State) -> jax.Array:
        """0 for the player who starts, 1 for the other. Turns need not alternate."""

    @abstractmethod
    def legal(self, state: State) -> jax.Array:
        """A truth value for each action. The game is over when none is true."""

    @abstractmethod
    def play(self, state: State, action: jax.Array) -> State:
        """The position after a legal action."""

    @abstractmethod
    def observe(self, state: State) -> jax.Array:
        """[rows, columns, planes], from the side of the player to move."""

    @abstractmethod
    def outcome(self, state: State) -> jax.Array:
        """Once the game is over: 1 if player 0 has won, -1 if player 1 has, 0 for a draw."""

    def symmetries(self) -> Sequence[Symmetry]:
        """The symmetries that leave the rules and the start as they are."""
        return ()

    def ownership(self, state: State) -> jax.Array | None:
        """A further target: [rows, columns], 1 where player 0 owns a point at the end, or -1."""
        return None

    def lead(self, state: State) -> jax.Array | float:
        """Player 0's lead so far, for which the opponent `greedy` looks one move ahead."""
        return 0.0

    def name(self, state: State, action: int) -> str:
        """What a person types for a legal move."""
        return str(action)

    def draw(self, state: State) -> str:
        """The position as text. By default, the mover's pieces are plane 0, and the other's 1."""
        planes = np.asarray(self.observe(state))
        mine, theirs = "OX" if self.to_play(state) else "XO"
        others = np.where(planes[..., 1:2].any(axis=-1), theirs, ".")
        return diagram(np.where(planes[..., 0], mine, others))


def diagram(marks: np.ndarray) -> str:
    """A grid of characters, with letters for its columns and rows counted from the bottom."""
    rows, columns = marks.shape
    lines = [f"{rows - number:2} {' '.join(row)}" for number, row in enumerate(marks)]
    return "\n".join([*lines, "   " + " ".join(chr(ord("a") + each) for each in range(columns))])
