"""Many games at once, spread over this host's devices."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from sparring.envs.go import rules
from sparring.envs.go.record import BLACK, Record
from sparring.envs.go.rules import Boards
from sparring.learner.devices import DATA, by_rows, replicated
from sparring.learner.state import Tree
from sparring.methods.selfplay.players import Player
from sparring.seeds import Seed


class Moved(NamedTuple):
    actions: np.ndarray  # [B]
    weights: np.ndarray  # [B, P + 1]
    over: np.ndarray  # [B], after the move
    margin: np.ndarray  # [B], Black's, where the game is over


class Mover:
    """A player, compiled to move on every board. Devices never wait for each other's searches."""

    def __init__(self, player: Player, mesh: Mesh, opener: Player | None = None) -> None:
        def move(
            params: Tree, boards: Boards, orders: jax.Array, words: jax.Array
        ) -> tuple[Boards, tuple[jax.Array, ...]]:
            key = jax.random.fold_in(jax.random.wrap_key_data(words), jax.lax.axis_index(DATA))
            start = rules.empty(len(orders), boards.size, 0)._replace(komi=boards.komi)
            boards = rules.select(orders & RESTART > 0, start, boards)
            actions, weights = player(params, boards, key)
            if opener:
                at_random = opener(None, boards, jax.random.fold_in(key, 1)).actions
                actions = jnp.where(orders & OPEN > 0, at_random, actions)
            after = rules.select(boards.over, boards, rules.play(boards, actions))
            return after, (actions, weights, after.over, rules.margin(after, after.over))

        rows, whole = PartitionSpec(DATA), PartitionSpec()
        self._mesh = mesh
        self._move = jax.jit(
            jax.shard_map(
                move,
                mesh=mesh,
                in_specs=(whole, rows, rows, whole),
                out_specs=rows,
                check_vma=False,
            )
        )

    def __call__(
        self, params: Tree, boards: Boards, seed: Seed, orders: np.ndarray | None = None
    ) -> tuple[Boards, Moved]:
        """A finished game stays as it is, unless its order has `RESTART`."""
        if orders is None:
            orders = np.zeros(len(boards.komi), np.int8)
        boards, moved = self._move(params, boards, orders, seed.words())
        return boards, Moved(*map(np.asarray, moved))


RESTART, OPEN = 1, 2
"""Bits of a board's order: begin a new game first; play the opener's move, not the player's."""


def empty_boards(mesh: Mesh, at_least: int, size: int, komi: float) -> Boards:
    boards = rules.empty(math.ceil(at_least / mesh.size) * mesh.size, size, komi)
    placed: Boards = jax.device_put(boards, by_rows(mesh, boards))
    return placed


def on_devices(mesh: Mesh, params: Tree) -> Tree:
    return jax.device_put(params, replicated(mesh))


def played_record(size: int, komi: float, moves: list[int], margin: float) -> Record:
    """A game from the empty board that was counted as it ended."""
    return Record(
        size=size,
        komi=komi,
        setup=np.zeros(size * size, np.int8),
        moves=np.array(moves, np.int16),
        colours=(BLACK * (-1) ** np.arange(len(moves))).astype(np.int8),
        winner=int(np.sign(margin)),
        margin=round(margin, 3),
        played_out=True,
    )
