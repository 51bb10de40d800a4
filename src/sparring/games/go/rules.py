"""The rules of Go on batches of boards, compiled.

Area scoring with no dead stones removed, simple ko, no suicide, no superko. Two passes in a row
end the game, as does the 2·N²+1-th move. pgx cannot stand in: it forfeits a repeated position,
gives ties to White, and has one komi and no setup stones. The tests hold this module to it.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.games.go.host import neighbour_table
from sparring.games.record import BLACK, WHITE
from sparring.networks.cpu.once import once
from sparring.networks.cpu.tables import by_key, look_up

NONE = -1
"""No ko, or no last move."""


class Boards(NamedTuple):
    """B positions of P points. Action P is a pass."""

    chains: jax.Array  # [B, P] int16: 0 if empty, else colour · (1 + some point of the chain)
    atari: jax.Array  # [B, P] bool: the stone's chain has one liberty
    to_play: jax.Array  # [B] int8
    ko: jax.Array  # [B] int16, the point that is barred for this move
    last: jax.Array  # [B] int16, the previous action
    passes: jax.Array  # [B] int8, in a row, up to 2
    moves: jax.Array  # [B] int16
    komi: jax.Array  # [B] float32

    @property
    def points(self) -> int:
        return int(self.chains.shape[-1])

    @property
    def size(self) -> int:
        return math.isqrt(self.points)

    @property
    def stones(self) -> jax.Array:  # [B, P] int8
        return jnp.sign(self.chains).astype(jnp.int8)

    @property
    def over(self) -> jax.Array:  # [B]
        return (self.passes >= 2) | (self.moves >= move_limit(self.size))


def move_limit(size: int) -> int:
    return 2 * size * size + 1


def empty(count: int, size: int, komi: float) -> Boards:
    """Made on the host, so that it costs no compilation."""
    fields: dict[str, Any] = {
        "chains": np.zeros((count, size * size), np.int16),
        "atari": np.zeros((count, size * size), bool),
        "to_play": np.full(count, BLACK, np.int8),
        "ko": np.full(count, NONE, np.int16),
        "last": np.full(count, NONE, np.int16),
        "passes": np.zeros(count, np.int8),
        "moves": np.zeros(count, np.int16),
        "komi": np.full(count, komi, np.float32),
    }
    return Boards(**fields)


def from_stones(
    stones: jax.Array,  # [B, P]
    to_play: jax.Array,  # [B]
    komi: jax.Array,  # [B]
    ko: jax.Array | int = NONE,
    last: jax.Array | int = NONE,
) -> Boards:
    count, points = stones.shape
    stones = stones.astype(jnp.int16)

    def spread(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        labels = before = state[0]
        for stone, label in zip(_neighbours(stones, 0), _neighbours(before, 0), strict=True):
            labels = jnp.where(stone == stones, jnp.maximum(labels, label), labels)
        return labels, (labels != before).any()

    labels = jnp.abs(stones) * jnp.arange(1, points + 1, dtype=jnp.int16)
    start = (labels, jnp.asarray(True))
    chains = stones * jax.lax.while_loop(lambda state: state[1], spread, start)[0]
    last = jnp.broadcast_to(last, (count,)).astype(jnp.int16)
    return Boards(
        chains=chains,
        atari=_in_atari(chains),
        to_play=to_play.astype(jnp.int8),
        ko=jnp.broadcast_to(ko, (count,)).astype(jnp.int16),
        last=last,
        passes=(last == points).astype(jnp.int8),
        moves=jnp.zeros(count, jnp.int16),
        komi=komi.astype(jnp.float32),
    )


def legal(boards: Boards) -> jax.Array:  # [B, P + 1]
    """A stone needs an empty neighbour, a friend with a liberty to spare, or a capture."""
    mine = boards.chains * boards.to_play[:, None]
    gives_life = (mine == 0) | ((mine > 0) != boards.atari)
    up, down, left, right = _neighbours(gives_life, False)
    free = (mine == 0) & (jnp.arange(boards.points) != boards.ko[:, None])
    return jnp.pad(free & (up | down | left | right), ((0, 0), (0, 1)), constant_values=True)


def own_eyes(boards: Boards) -> jax.Array:  # [B, P]
    """Empty points among the mover's stones, none in atari, that the other side cannot cut at.

    It cuts with two diagonal points, or at the edge with one.
    """
    mine = boards.chains * boards.to_play[:, None]
    up, down, left, right = _neighbours((mine > 0) & ~boards.atari, True)
    above, below, _, _ = _neighbours((mine < 0).astype(jnp.int8), 0)
    _, _, cuts_left, cuts_right = _neighbours(above + below, 0)
    inner = (neighbour_table(boards.size)[:-1] < boards.points).all(axis=1)
    return (mine == 0) & up & down & left & right & (cuts_left + cuts_right <= inner)


def play(boards: Boards, actions: jax.Array) -> Boards:
    """Makes one legal move on each board, whether or not its game is over."""
    points, size = boards.points, boards.size
    colour = boards.to_play[:, None].astype(jnp.int16)
    passed = actions == points
    around = jnp.asarray(neighbour_table(size))[actions]  # [B, 4]
    on_board = around < points
    look = jnp.minimum(around, points - 1)
    beside = jnp.where(on_board, jnp.take_along_axis(boards.chains, look, axis=1), 0)  # [B, 4]
    dying = (beside * colour < 0) & jnp.take_along_axis(boards.atari, look, axis=1)

    def among(chosen: jax.Array) -> jax.Array:  # [B, 4] -> [B, P]
        ids = jnp.where(chosen, beside, points + 1)
        first, second, third, fourth = (boards.chains == ids[:, i, None] for i in range(4))
        return first | second | third | fourth

    captured = among(dying)
    joined = among(beside * colour > 0) | (jnp.arange(points) == actions[:, None])
    new_id = colour * (actions[:, None] + 1).astype(jnp.int16)
    chains = jnp.where(joined, new_id, jnp.where(captured, 0, boards.chains))

    surrounded = ((beside * colour < 0) | ~on_board).all(axis=1)
    takes_ko = surrounded & (captured.sum(axis=1) == 1)
    return Boards(
        chains=chains,
        atari=once(_in_atari, chains),
        to_play=-boards.to_play,
        ko=jnp.where(takes_ko, jnp.where(dying, around, 0).sum(axis=1), NONE).astype(jnp.int16),
        last=actions.astype(jnp.int16),
        passes=jnp.where(passed, jnp.minimum(boards.passes + 1, 2), 0).astype(jnp.int8),
        moves=boards.moves + 1,
        komi=boards.komi,
    )


def ownership(boards: Boards) -> jax.Array:  # [B, P] int8
    """Whose stone is on each point, or who alone reaches it through empty points."""
    black, white = _areas(boards.chains)
    bits = jnp.arange(boards.size, dtype=jnp.uint32)
    black, white = ((rows[:, :, None] >> bits & 1).astype(jnp.int8) for rows in (black, white))
    return (black - white).reshape(-1, boards.points)


def margin(boards: Boards, wanted: jax.Array | None = None) -> jax.Array:  # [B]
    """Black's area less White's and the komi. Boards that are not `wanted` are not counted."""
    chains = boards.chains if wanted is None else boards.chains * wanted[:, None]
    black, white = (jax.lax.population_count(rows).astype(jnp.int32) for rows in _areas(chains))
    return (black - white).sum(axis=1) - boards.komi


def liberties(boards: Boards, colour: int) -> jax.Array:  # [B]
    up, down, left, right = _neighbours(boards.chains * colour > 0, False)
    return ((boards.chains == 0) & (up | down | left | right)).sum(axis=1)


def chain_liberties(boards: Boards) -> jax.Array:  # [B, P]; meaningless on empty points
    ids = jnp.abs(boards.chains)
    around = _neighbours(ids, 0)
    counts = jnp.zeros((boards.points + 1, ids.shape[0]), jnp.int16)
    for side, chain in enumerate(around):
        # An empty point counts once for a chain, on however many sides they touch.
        new = ids == 0
        for earlier in around[:side]:
            new &= chain != earlier
        counts += by_key("add", new.T.astype(jnp.int16), chain.T, len(counts))
    return look_up(counts, ids.T).T


def _areas(chains: jax.Array) -> tuple[jax.Array, jax.Array]:  # each [B, N], a bit per point
    size = math.isqrt(chains.shape[1])
    grid = chains.reshape(-1, size, size)
    bits = np.uint32(1) << np.arange(size, dtype=np.uint32)

    def rows(mask: jax.Array) -> jax.Array:
        return (mask * bits).sum(axis=-1, dtype=jnp.uint32)

    def grow(steps: int, reach: jax.Array) -> jax.Array:
        for _ in range(steps):
            tall = jnp.pad(reach, ((0, 0), (0, 0), (1, 1)))
            reach |= open_points & (reach << 1 | reach >> 1 | tall[..., 2:] | tall[..., :-2])
        return reach

    def turn(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # A GPU's host waits for it at each turn of a loop, so there a turn goes a long way.
        reach = jax.lax.platform_dependent(state[0], cpu=lambda x: x, default=partial(grow, size))
        wider = grow(1, reach)
        return wider, (wider != reach).any()

    open_points = rows(grid == 0)
    stones = jnp.stack([rows(grid * BLACK > 0), rows(grid * WHITE > 0)])
    black, white = jax.lax.while_loop(lambda state: state[1], turn, (stones, stones.any()))[0]
    return black & ~white, white & ~black


def _in_atari(chains: jax.Array) -> jax.Array:
    """A chain has one liberty if the lowest and the highest of its liberties are the same."""
    points = chains.shape[1]
    number = jnp.arange(1, points + 1, dtype=jnp.int16)
    ids = jnp.abs(chains)

    def highest(values: jax.Array) -> jax.Array:
        up, down, left, right = _neighbours(jnp.where(chains == 0, values, 0), 0)
        own = jnp.maximum(jnp.maximum(up, down), jnp.maximum(left, right))
        return by_key("max", own.T, ids.T, points + 1)

    single = highest(number) + highest(points + 1 - number) == points + 1  # [P + 1, B], by chain
    return (chains != 0) & look_up(single, ids.T).T


def _neighbours(values: jax.Array, edge: int) -> list[jax.Array]:
    """Each point's value above, below, left and right; `edge` off the board."""
    points = values.shape[1]
    size = math.isqrt(points)
    padded = jnp.pad(values, ((0, 0), (size, size)), constant_values=edge)
    column = np.arange(points) % size
    up, down, left, right = (padded[:, size + d : size + d + points] for d in (-size, size, -1, 1))
    return [
        up,
        down,
        jnp.where(column == 0, edge, left),
        jnp.where(column == size - 1, edge, right),
    ]
