"""pgx's deterministic games, with what pgx lacks: symmetries, names of moves and diagrams."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pgx

from sparring.games.game import Game, State, Symmetry, diagram
from sparring.games.go.symmetry import sources


class Pgx(Game):
    id: Any

    def __init__(self) -> None:
        self._env = pgx.make(self.id)

    def start(self) -> State:
        # The key only decides which of pgx's two ids the first player has.
        state = self._env.init(jax.random.key(0)).replace(observation=None)
        return {"pgx": state, "first": state.current_player}

    def to_play(self, state: State) -> jax.Array:
        return jnp.asarray(state["pgx"].current_player != state["first"], jnp.int32)

    def legal(self, state: State) -> jax.Array:
        return jnp.asarray(state["pgx"].legal_action_mask & ~state["pgx"].terminated)

    def play(self, state: State, action: jax.Array) -> State:
        # Search trees and the replay keep states, of which the observation is the largest part.
        return state | {"pgx": self._env.step(state["pgx"], action).replace(observation=None)}

    def observe(self, state: State) -> jax.Array:
        return jnp.asarray(self._env.observe(state["pgx"]))

    def outcome(self, state: State) -> jax.Array:
        return jnp.asarray(state["pgx"].rewards[state["first"]])


class _Stones(Pgx):
    """An action puts a stone on a point of a square board, or is the one other."""

    size: int
    actions_per_point = 1
    other: str | None = None
    views: Sequence[int] = range(1, 8)
    """Quarter turns, from 4 on of the transposed board."""
    sides = ("X", "O")

    def symmetries(self) -> list[Symmetry]:
        views = sources(self.size)[list(self.views)]
        return [(view[:-1], view if self.other else view[:-1]) for view in views]

    def name(self, state: State, action: int) -> str:
        row, column = divmod(action, self.size)
        return str(self.other) if row == self.size else f"{chr(ord('a') + column)}{self.size - row}"

    def ownership(self, state: State) -> jax.Array:
        planes = self.observe(state).astype(jnp.int8)
        return (planes[..., 0] - planes[..., 1]) * (1 - 2 * self.to_play(state))


class TicTacToe(_Stones):
    id, size, max_moves = "tic_tac_toe", 3, 9


class Othello(_Stones):
    id, size, max_moves, other, views = "othello", 8, 128, "pass", (2, 4, 6)

    def lead(self, state: State) -> jax.Array:
        return self.ownership(state).sum()


class Hex(_Stones):
    id, size, max_moves, other, views = "hex", 11, 122, "swap", (2,)

    def draw(self, state: State) -> str:
        *rows, letters = super().draw(state).splitlines()
        slanted = [" " * number + row for number, row in enumerate(rows)]
        goal = "X joins top and bottom, and O joins left and right."
        return "\n".join([*slanted, " " * len(rows) + letters, goal])


class ConnectFour(Pgx):
    id, max_moves, sides = "connect_four", 42, ("X", "O")

    def symmetries(self) -> list[Symmetry]:
        return [(np.fliplr(np.arange(42).reshape(6, 7)), np.arange(7)[::-1])]

    def name(self, state: State, action: int) -> str:
        return chr(ord("a") + action)


class Chess(Pgx):
    """A square is `file * size + rank`, with ranks counted from the mover's side."""

    id, size, actions_per_point, sides = "chess", 8, 73, ("White", "Black")
    module = "pgx._src.games.chess"

    def observe(self, state: State) -> jax.Array:
        """The position without the seven before it, turned so that its points are the squares."""
        planes = super().observe(state)
        return jnp.rot90(jnp.concatenate([planes[..., :14], planes[..., 112:]], axis=-1), -1)

    def name(self, state: State, action: int) -> str:
        move = import_module(self.module).Action._from_label(jnp.int32(action))
        ranks = range(self.size, 0, -1) if self.to_play(state) else range(1, self.size + 1)
        squares = (divmod(int(square), self.size) for square in (move.from_, move.to))
        text = "".join(f"{chr(ord('a') + file)}{ranks[rank]}" for file, rank in squares)
        return text + ("rbn"[int(move.underpromotion)] if move.underpromotion >= 0 else "")

    def draw(self, state: State) -> str:
        planes = np.rot90(np.asarray(self.observe(state))[..., :12])
        letters = np.array(list("pnbrqkPNBRQK" if self.to_play(state) else "PNBRQKpnbrqk"))
        marks = np.where(planes.any(axis=-1), letters[planes.argmax(axis=-1)], ".")
        return diagram(marks[::-1] if self.to_play(state) else marks)


class GardnerChess(Chess):
    id, size, actions_per_point, max_moves = "gardner_chess", 5, 49, 256
    module = "pgx.gardner_chess"


class Shogi(Pgx):
    id = "shogi"

    def draw(self, state: State) -> str:
        from pgx.experimental.shogi import to_sfen

        return str(to_sfen(state["pgx"]))


class AnimalShogi(Pgx):
    id, max_moves = "animal_shogi", 256

    def draw(self, state: State) -> str:
        planes = np.asarray(self.observe(state))[..., :10]
        letters = np.array(list("CGELHcgelh"))[planes.argmax(axis=-1)]
        return diagram(np.where(planes.any(axis=-1), letters, ".")) + "\nCapitals are to move."


GAMES = {
    kind.id: kind
    for kind in (AnimalShogi, Chess, ConnectFour, GardnerChess, Hex, Othello, Shogi, TicTacToe)
}
