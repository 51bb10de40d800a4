"""Many games at once, spread over this host's devices."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from sparring.common.seeds import Seed
from sparring.games.record import BLACK, Moves, Record
from sparring.games.rules import Boards, Rules, select
from sparring.learner.devices import DATA, by_rows, replicated
from sparring.learner.state import Tree
from sparring.methods.selfplay.players import Choice, FixedPlayer, Player
from sparring.networks.cpu.groups import group_size, surplus

RANDOM = -1


class Moved(NamedTuple):
    actions: np.ndarray  # [B]
    weights: np.ndarray  # [B, A]
    values: np.ndarray  # [B], for the player who moved
    to_play: np.ndarray  # [B], after the move
    over: np.ndarray  # [B], after the move
    margin: np.ndarray  # [B], Black's, where the game is over


@dataclass(frozen=True)
class Mover:
    """A player, compiled to move on every board. Devices never wait for each other's searches."""

    player: Player
    mesh: Mesh
    game: Rules

    def __call__(
        self,
        params: Tree,
        boards: Boards,
        seed: Seed,
        orders: np.ndarray,
        scripted: np.ndarray | None = None,
    ) -> tuple[Boards, Moved]:
        """A finished game stays as it is, unless its order has `RESTART`."""
        given = np.full(len(orders), RANDOM, np.int32) if scripted is None else scripted
        arguments = self.player, params, boards, orders, given, seed.words()
        boards, moved = _move(self.mesh, self.game, *arguments)
        return boards, Moved(*map(np.asarray, moved))


@partial(jax.jit, static_argnums=(0, 1))
def _move(mesh: Mesh, game: Rules, *arguments: Tree) -> Tree:
    rows, whole = PartitionSpec(DATA), PartitionSpec()
    specs, each = (whole, whole, rows, rows, rows, whole), partial(_on_a_device, game)
    move = jax.shard_map(each, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
    return move(*arguments)


def _on_a_device(
    game: Rules,
    player: Player,
    params: Tree,
    boards: Boards,
    orders: jax.Array,
    scripted: jax.Array,
    words: jax.Array,
) -> tuple[Boards, tuple[jax.Array, ...]]:
    key = jax.random.fold_in(jax.random.wrap_key_data(words), jax.lax.axis_index(DATA))
    opening_key, key = jax.random.split(key)
    boards = select(orders & RESTART > 0, game.start(len(orders)), boards)
    still = boards.over | (orders & WAIT > 0)
    wanted = ~still & (orders & OPEN == 0)
    opening = FixedPlayer(game, "opening")(None, boards, opening_key)
    opening = opening._replace(actions=jnp.where(scripted == RANDOM, opening.actions, scripted))
    chosen = _choose_where(wanted, player, params, boards, key, opening)
    after = select(still, boards, game.play(boards, chosen.actions))
    return after, (*chosen, after.to_play, after.over, game.margin(after, after.over))


RESTART, OPEN, WAIT = 1, 2, 4
"""Bits of a board's order: begin a new game first; play the scripted or a random move, not the
player's; make no move."""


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


def start_boards(mesh: Mesh, game: Rules, at_least: int) -> Boards:
    boards = game.start(math.ceil(at_least / mesh.size) * mesh.size)
    return jax.device_put(boards, by_rows(mesh, boards))


def on_devices(mesh: Mesh, params: Tree) -> Tree:
    return jax.device_put(params, replicated(mesh))


@dataclass
class GameSoFar:
    """The host's side of one board."""

    script: list[int]
    """The first moves, where they are given; `RANDOM` for a random one."""
    moves: Moves = field(default_factory=list)
    to_play: int = BLACK
    margin: float | None = None
    """Black's, once the game is over."""

    @property
    def order(self) -> int:
        return RESTART * (not self.moves) | OPEN * (len(self.moves) < len(self.script))

    @property
    def scripted(self) -> int:
        return self.script[len(self.moves)] if self.order & OPEN else RANDOM

    def record(self, rules: Rules) -> Record:
        record = rules.record(self.moves)
        return record if self.margin is None else record.counted(self.margin)


G = TypeVar("G", bound=GameSoFar)


class Lanes(Generic[G]):
    """Boards on the devices, each of which takes the next waiting game when its own has ended."""

    def __init__(self, mesh: Mesh, rules: Rules, at_least: int, waiting: Iterator[G]) -> None:
        self._boards, self._waiting = start_boards(mesh, rules, at_least), waiting
        self._games = dict(zip(range(len(self._boards.to_play)), waiting, strict=False))

    @property
    def live(self) -> list[G]:
        return list(self._games.values())

    def take_turn(
        self, mover: Mover, params: Tree, seed: Seed, is_due: Iterable[bool]
    ) -> list[tuple[G, np.ndarray, float]]:
        """Moves in those of the `live` games that are due, as far as they fill groups.

        Returns each game that moved, with the player's distribution and value.
        """
        if not (due := dict(compress(self._games.items(), is_due))):
            return []
        games = [due.get(lane) for lane in range(len(self._boards.to_play))]
        orders = in_full_groups(
            np.array([game.order if game else WAIT for game in games], np.int8),
            np.array([len(game.moves) if game else 0 for game in games]),
            mover.mesh.size,
        )
        scripted = np.array([game.scripted if game else RANDOM for game in games], np.int32)
        self._boards, moved = mover(params, self._boards, seed, orders, scripted)
        played, weights = [], moved.weights.astype(np.float16)
        for lane in np.flatnonzero(orders & WAIT == 0).tolist():
            game = due[lane]
            game.moves.append((game.to_play, int(moved.actions[lane])))
            game.to_play = int(moved.to_play[lane])
            played.append((game, weights[lane], float(moved.values[lane])))
            if moved.over[lane]:
                game.margin = float(moved.margin[lane])
                if following := next(self._waiting, None):
                    self._games[lane] = following
                else:
                    del self._games[lane]
        return played
