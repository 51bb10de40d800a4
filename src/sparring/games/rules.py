"""What self-play asks of a game for two players with turns and perfect information."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.games.notation import Notation
from sparring.games.record import Moves, Record
from sparring.games.table import Table

Boards = Any
"""B positions: a named tuple with `to_play` (BLACK or WHITE) and `over`, each [B]."""

CERTAIN = 100.0
"""The logit of a result that the rules have settled."""


class Rules(ABC):
    """A game on batches of positions. Go has its own, for speed, and a `Game` is vectorized."""

    shape: tuple[int, int]
    """Rows and columns, which make P points."""
    actions: int
    actions_per_point: int
    """With k of them, action `k * point + i` is made at that point, and any others come last."""
    notation: Notation
    description: str
    """Of `observation` and the actions, in Markdown."""

    # The rules, which are compiled.

    @abstractmethod
    def start(self, count: int) -> Boards: ...

    @abstractmethod
    def legal(self, boards: Boards) -> jax.Array:  # [B, A]
        """Some action is legal even once the game is over."""

    @abstractmethod
    def play(self, boards: Boards, actions: jax.Array) -> Boards: ...

    @abstractmethod
    def margin(self, boards: Boards, wanted: jax.Array) -> jax.Array:  # [B]
        """Black's lead if the game ended now, whose sign names the winner. Only where `wanted`."""

    def value(self, margin: jax.Array, winner: jax.Array) -> jax.Array:
        """What a finished game is worth to Black, from -1 to 1. A NaN margin was never counted."""
        return winner

    def pass_ends(self, boards: Boards) -> jax.Array:  # [B]
        """Whether the last action would end the game with the board as it stands."""
        return jnp.zeros_like(boards.over)

    def pruned_actions(self, boards: Boards) -> jax.Array:  # [B, A]
        """Actions that a search may leave out, though they are legal."""
        return jnp.zeros_like(self.legal(boards))

    def children(self, boards: Boards) -> Boards:  # [B · A]
        """The position after each action. An illegal one is replaced by the last legal one."""
        legal = jnp.where(self.legal(boards), jnp.arange(self.actions), -1)
        actions = jnp.where(legal >= 0, legal, legal.max(axis=1, keepdims=True))
        repeated = jax.tree.map(lambda leaf: jnp.repeat(leaf, self.actions, axis=0), boards)
        return self.play(repeated, actions.reshape(-1))

    @abstractmethod
    def preferences(self, player: str, boards: Boards) -> jax.Array:  # [B, A]
        """A fixed opponent, or `opening`, draws among the legal actions that rank highest."""

    # What the network reads and learns.

    @abstractmethod
    def planes(self, boards: Boards, detailed: bool) -> jax.Array:  # [rows, columns, B, C]
        """The position as the player to move sees it. Detail only adds planes, at the end."""

    @abstractmethod
    def ownership(self, boards: Boards) -> jax.Array:  # [B, P] int8, or [B, 0] without
        """Whose each point is at the end of a game."""

    def count(self, boards: Boards, owners: jax.Array) -> jax.Array:  # [B, P] -> [B]
        """Black's margin if the points went to `owners`, from 1 for Black to -1 for White."""
        return owners.sum(axis=1)

    @abstractmethod
    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:  # [S, P], [S, A]
        """The point, and the action, that lands on each. The first changes nothing."""

    @abstractmethod
    def turn(self, boards: Boards, which: jax.Array) -> Boards:
        """Each position under one of the symmetries, for `planes` and `legal`."""

    # Records.

    stores_positions = False
    """Whether self-play stores the fields of `Boards`, which are then a part of the stored format.
    A user's game may change its states with any edit, so its games are replayed."""

    def resume(self, setup: jax.Array, komi: jax.Array) -> Boards:
        """The positions in which stored games begin."""
        return self.start(len(komi))

    def before_move(self, boards: Boards, colours: jax.Array) -> Boards:
        """The positions as a record's next moves find them, if records may bend the rules."""
        return boards

    def record(self, moves: Moves) -> Record:
        """A game that was played from the start."""
        return Record.of(moves)

    # People and programs outside.

    @abstractmethod
    def table(self) -> Table: ...

    @abstractmethod
    def observation(self) -> dict[str, jax.ShapeDtypeStruct]:
        """How a position is given to an exported policy."""

    @abstractmethod
    def read(self, seen: dict[str, Any]) -> tuple[Boards, jax.Array]:
        """The positions in a batch of observations, and whether [B] each has a move to make."""

    portable_rules = False
    """Whether `read` converts to ONNX. If not, that export takes planes instead."""


def select(mask: jax.Array, chosen: Boards, others: Boards) -> Boards:
    def pick(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(pick, chosen, others)
