"""Many games at once, spread over this host's devices."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from sparring.games.go import rules
from sparring.games.go.record import BLACK, Record
from sparring.games.go.rules import Boards
from sparring.learner.devices import DATA, by_rows, replicated
from sparring.learner.state import Tree
from sparring.methods.selfplay.players import Choice, Player, random_stone
from sparring.networks.cpu.groups import group_size, surplus
from sparring.seeds import Seed


class Moved(NamedTuple):
    actions: np.ndarray  # [B]
    weights: np.ndarray  # [B, P + 1]
    over: np.ndarray  # [B], after the move
    margin: np.ndarray  # [B], Black's, where the game is over


@dataclass(frozen=True)
class Mover:
    """A player, compiled to move on every board. Devices never wait for each other's searches."""

    player: Player
    mesh: Mesh

    def __call__(
        self, params: Tree, boards: Boards, seed: Seed, orders: np.ndarray | None = None
    ) -> tuple[Boards, Moved]:
        """A finished game stays as it is, unless its order has `RESTART`."""
        if orders is None:
            orders = np.zeros(len(boards.komi), np.int8)
        boards, moved = _move(self.mesh, self.player, params, boards, orders, seed.words())
        return boards, Moved(*map(np.asarray, moved))


@partial(jax.jit, static_argnums=0)
def _move(mesh: Mesh, *arguments: Tree) -> Tree:
    rows, whole = PartitionSpec(DATA), PartitionSpec()
    specs = (whole, whole, rows, rows, whole)
    move = jax.shard_map(_on_a_device, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
    return move(*arguments)


def _on_a_device(
    player: Player, params: Tree, boards: Boards, orders: jax.Array, words: jax.Array
) -> tuple[Boards, tuple[jax.Array, ...]]:
    key = jax.random.fold_in(jax.random.wrap_key_data(words), jax.lax.axis_index(DATA))
    opening_key, key = jax.random.split(key)
    start = rules.empty(len(orders), boards.size, 0)._replace(komi=boards.komi)
    boards = rules.select(orders & RESTART > 0, start, boards)
    still = boards.over | (orders & WAIT > 0)
    wanted = ~still & (orders & OPEN == 0)
    otherwise = random_stone(None, boards, opening_key)
    actions, weights = _choose_where(wanted, player, params, boards, key, otherwise)
    after = rules.select(still, boards, rules.play(boards, actions))
    return after, (actions, weights, after.over, rules.margin(after, after.over))


RESTART, OPEN, WAIT = 1, 2, 4
"""Bits of a board's order: begin a new game first; play a random stone, not the player's move;
make no move."""


def in_full_groups(
    orders: np.ndarray,  # [B]
    moves: np.ndarray,  # [B], made so far
    devices: int,
) -> np.ndarray:
    """Adds `WAIT` for the boards that would not fill a group."""
    wanted = (orders & (OPEN | WAIT) == 0).reshape(devices, -1)
    return np.where(surplus(wanted, moves.reshape(devices, -1)).ravel(), orders | WAIT, orders)


def _choose_where(
    wanted: jax.Array,  # [B]
    player: Player,
    params: Tree,
    boards: Boards,
    key: jax.Array,
    otherwise: Choice,
) -> Choice:
    """Asks the player about the wanted boards alone, a group at a time."""
    total = len(wanted)
    size = group_size(total)
    queue = jnp.flatnonzero(wanted, size=math.ceil(total / size) * size, fill_value=total)

    def group(number: jax.Array, chosen: Choice) -> Choice:
        rows = jax.lax.dynamic_slice_in_dim(queue, number * size, size)
        some = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), boards)
        found = player(params, some, jax.random.fold_in(key, number))
        return Choice(
            *(old.at[rows].set(new, mode="drop") for old, new in zip(chosen, found, strict=True))
        )

    chosen: Choice = jax.lax.fori_loop(0, -(-wanted.sum() // size), group, otherwise)
    return chosen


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
