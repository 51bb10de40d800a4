"""Many games at once, spread over this host's devices."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, islice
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
    weights: np.ndarray  # [B, A] float16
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
        draws: np.ndarray | None = None,
        group: int | None = None,
    ) -> tuple[Boards, Moved]:
        """A finished game stays as it is, unless its order has `RESTART`.

        What is random on a board follows from the seed and from its two numbers in `draws`. A
        device searches `group` boards at a time.
        """
        count = len(orders)
        scripted = np.full(count, RANDOM, np.int32) if scripted is None else scripted
        draws = np.arange(count)[:, None] if draws is None else draws
        words = np.ascontiguousarray(seed.words() ^ draws.astype(np.uint32))
        group = group or group_size(count // self.mesh.size)
        arguments = self.player, params, boards, orders, scripted, words
        boards, moved = _move(self.mesh, self.game, group, *arguments)
        return boards, Moved(*jax.device_get(moved))

    def program(self, group: int) -> Callable[..., Tree]:
        """What a call runs. It takes the player, `params`, the boards and their three arrays."""
        return jax.jit(partial(_move, self.mesh, self.game, group))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _move(mesh: Mesh, game: Rules, group: int, *arguments: Tree) -> Tree:
    rows, whole = PartitionSpec(DATA), PartitionSpec()
    specs, each = (whole, whole, rows, rows, rows, rows), partial(_on_a_device, game, group)
    move = jax.shard_map(each, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
    return move(*arguments)


def _on_a_device(
    game: Rules,
    group: int,
    player: Player,
    params: Tree,
    boards: Boards,
    orders: jax.Array,
    scripted: jax.Array,
    words: jax.Array,
) -> tuple[Boards, tuple[jax.Array, ...]]:
    keys = jax.random.wrap_key_data(words)
    boards = select(orders & RESTART > 0, game.start(len(orders)), boards)
    still = boards.over | (orders & WAIT > 0)
    wanted = ~still & (orders & OPEN == 0)
    opening = FixedPlayer(game, "opening")(None, boards, keys)
    opening = opening._replace(actions=jnp.where(scripted == RANDOM, opening.actions, scripted))
    chosen = _choose_where(wanted, group, partial(player, params), boards, keys, opening)
    after = select(still, boards, game.play(boards, chosen.actions))
    chosen = chosen._replace(weights=chosen.weights.astype(jnp.float16))
    return after, (*chosen, after.to_play, after.over, game.margin(after, after.over))


RESTART, OPEN, WAIT = 1, 2, 4
"""Bits of a board's order: begin a new game first; play the scripted or a random move, not the
player's; make no move."""


def in_full_groups(
    orders: np.ndarray,  # [B]
    moves: np.ndarray,  # [B], made so far
    devices: int,
    group: int,
) -> np.ndarray:
    """Adds `WAIT` for the boards that would not fill a group."""
    wanted = (orders & (OPEN | WAIT) == 0).reshape(devices, -1)
    waits = surplus(wanted, moves.reshape(devices, -1), group)
    return np.where(waits.ravel(), orders | WAIT, orders)


def _choose_where(
    wanted: jax.Array,  # [B]
    size: int,
    choose: Callable[[Boards, jax.Array], Choice],
    boards: Boards,
    keys: jax.Array,
    otherwise: Choice,
) -> Choice:
    """Asks about the wanted boards alone, a group at a time."""
    groups, places = math.ceil(len(wanted) / size), jnp.cumsum(wanted) - 1
    queue = jnp.searchsorted(places, jnp.arange(groups * size)).reshape(groups, size)

    def group(number: jax.Array, answers: Choice) -> Choice:
        rows = jnp.minimum(queue[number], len(wanted) - 1)
        found = choose(jax.tree.map(lambda leaf: leaf[rows], boards), keys[rows])
        put = partial(jax.lax.dynamic_update_index_in_dim, index=number, axis=0)
        return Choice(*map(put, answers, found))

    room = Choice(*(jnp.zeros((groups, size, *x.shape[1:]), x.dtype) for x in otherwise))
    answers = jax.lax.fori_loop(0, -(-wanted.sum() // size), group, room)
    chosen = Choice(*(x.reshape(-1, *x.shape[2:])[places] for x in answers))
    return Choice(*select(wanted, chosen, otherwise))


def start_boards(mesh: Mesh, game: Rules, at_least: int) -> Boards:
    boards = game.start(math.ceil(at_least / mesh.size) * mesh.size)
    return jax.device_put(boards, by_rows(mesh, boards))


def on_devices(mesh: Mesh, params: Tree) -> Tree:
    return jax.device_put(params, replicated(mesh))


@dataclass
class GameSoFar:
    """The host's side of one board."""

    number: int
    script: list[int]
    """The first moves, where they are given; `RANDOM` for a random one."""
    moves: Moves = field(default_factory=list)
    to_play: int = BLACK
    margin: float | None = None
    """Black's, once the game is over."""

    def record(self, rules: Rules) -> Record:
        record = rules.record(self.moves)
        return record if self.margin is None else record.counted(self.margin)


G = TypeVar("G", bound=GameSoFar)


class Lanes(Generic[G]):
    """Boards on the devices, each of which takes the next waiting game when its own has ended.

    The last `spare` games begin together, on boards of their own. The youngest games then move
    first, so that all end together, and an accelerator's batch stays full almost to the end.
    """

    def __init__(
        self, mesh: Mesh, rules: Rules, at_least: int, waiting: Iterator[G], spare: int = 0
    ) -> None:
        self._boards = start_boards(mesh, rules, at_least + spare)
        self._waiting, self._spare, self._next = waiting, spare, deque(islice(waiting, spare + 1))
        self._games: dict[int, G] = {}
        # In this order, the devices fill evenly.
        self._lanes = np.arange(len(self._boards.to_play)).reshape(mesh.size, -1).T.ravel().tolist()
        each = math.ceil(at_least / mesh.size)
        self._group = group_size(each)
        for lane in self._lanes[: each * mesh.size]:
            self._refill(lane)

    def _refill(self, lane: int) -> None:
        if not self._next:
            return
        self._games[lane] = self._next.popleft()
        self._next.extend(islice(self._waiting, 1))
        if len(self._next) <= self._spare:
            free = [each for each in self._lanes if each not in self._games]
            self._games.update((each, self._next.popleft()) for each in free[: len(self._next)])

    @property
    def live(self) -> list[G]:
        return list(self._games.values())

    def take_turn(
        self, mover: Mover, params: Tree, seed: Seed, is_due: Iterable[bool]
    ) -> list[tuple[G, np.ndarray, float]]:
        """Moves in those of the `live` games that are due, as far as they fill groups.

        What is random in a move follows from the seed, the game's number and its length, and not
        from its board. Returns each game that moved, with the player's distribution and value.
        """
        if not (due := dict(compress(self._games.items(), is_due))):
            return []
        count, lanes = len(self._lanes), list(due)
        orders, scripted = np.full(count, WAIT, np.int8), np.full(count, RANDOM, np.int32)
        numbers, lengths = draws = np.zeros((2, count), int)
        numbers[lanes] = [game.number for game in due.values()]
        lengths[lanes] = [len(game.moves) for game in due.values()]
        orders[lanes] = RESTART * (lengths[lanes] == 0)
        for lane, game in due.items():
            if len(game.moves) < len(game.script):
                orders[lane] |= OPEN
                scripted[lane] = game.script[len(game.moves)]
        orders = in_full_groups(orders, lengths, mover.mesh.size, self._group)
        self._boards, moved = mover(
            params, self._boards, seed, orders, scripted, draws.T, self._group
        )
        played, rows = [], np.flatnonzero(orders & WAIT == 0)
        columns = (x[rows].tolist() for x in (moved.actions, moved.to_play, moved.values))
        for lane, weights, action, to_play, value in zip(
            rows.tolist(), moved.weights[rows], *columns, strict=True
        ):
            game = due[lane]
            game.moves.append((game.to_play, action))
            game.to_play = to_play
            played.append((game, weights, value))
        for lane in rows[moved.over[rows]].tolist():
            self._games.pop(lane).margin = float(moved.margin[lane])
            self._refill(lane)
        return played
