"""The positions that training sees: as self-play stored them, or by replaying the games."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from sparring.games.chunks import GAMES_PER_CHUNK, Arrays, Games
from sparring.games.record import BLACK
from sparring.games.rules import Boards, Rules

_PLIES = 16  # Replayed per call, so that one compiled program serves games of every length.


class Positions(NamedTuple):
    """Each position before a move. Outcomes are Black's, and NaN where the record has none."""

    boards: Boards
    search: np.ndarray  # [B, A]
    move: np.ndarray  # [B]
    winner: np.ndarray  # [B]
    margin: np.ndarray  # [B]
    ownership: np.ndarray  # [B, P] int8
    played_out: np.ndarray  # [B], whether `ownership` means anything
    bootstrap_value: np.ndarray  # [B], the part of the value target that later searches give
    outcome_weight: np.ndarray  # [B], the share of it that is left to the outcome


@partial(jax.jit, static_argnums=0)
def _start(game: Rules, setup: jax.Array, komi: jax.Array) -> Boards:
    return game.resume(setup, komi)


@partial(jax.jit, static_argnums=0)
def _replay(
    game: Rules, boards: Boards, moves: jax.Array, colours: jax.Array
) -> tuple[Boards, Boards, jax.Array]:
    """The last boards, all those before them, and the ownership at the end.

    `moves` and `colours` are [T, B]; past a game's end they are passes, or are ignored.
    """

    def ply(boards: Boards, given: tuple[jax.Array, jax.Array]) -> tuple[Boards, Boards]:
        before = game.before_move(boards, given[1])
        return game.play(before, given[0]), before

    boards, history = jax.lax.scan(ply, boards, (moves, colours))
    return boards, history, game.ownership(boards)


def _lambda_returns(values: np.ndarray, decay: float) -> tuple[np.ndarray, np.ndarray]:  # [T, B]
    """`bootstrap_value` and `outcome_weight`. Moves without a search are passed over."""
    bootstrap, weight = np.zeros((2, len(values) + 1, values.shape[1]), np.float32)
    weight[-1] = 1
    for ply in reversed(range(len(values))):
        later = np.where(np.isnan(values[ply]), 1, decay)
        bootstrap[ply] = (1 - later) * np.nan_to_num(values[ply]) + later * bootstrap[ply + 1]
        weight[ply] = later * weight[ply + 1]
    return bootstrap, weight


def replay_games(games: Games, rules: Rules, value_lambda: float = 1.0) -> Positions:
    """All positions of at most a chunk of games."""
    rows = np.arange(len(games.moves))
    return _positions(games, rows, *_replayed(games, rules, rows), value_lambda)


def taught_positions(games: Games, rules: Rules, value_lambda: float) -> Positions:
    rows = np.flatnonzero(games.taught)
    if not (stored := games.prepared):
        return _positions(games, rows, *_replayed(games, rules, rows), value_lambda)
    like = rules.start(0)
    boards = like._make(stored[f"position_{name}"] for name in like._fields)
    return _positions(games, rows, boards, stored["ownership"], value_lambda)


def preparer(rules: Rules) -> Callable[[Games], Arrays] | None:
    """What gives the arrays that `taught_positions` reads, if this game stores them."""
    if not rules.stores_positions:
        return None

    def prepare(games: Games) -> Arrays:
        boards, ownership = _replayed(games, rules, np.flatnonzero(games.taught))
        fields = {f"position_{name}": field for name, field in boards._asdict().items()}
        return fields | {"ownership": ownership}

    # This compiles it now. On a writer's thread, the stopwatch would take that for a pause in play.
    prepare(Games.of([rules.record([(BLACK, 0)])]))
    return prepare


def _places(games: Games) -> tuple[np.ndarray, np.ndarray]:
    """The ply and the game of each move."""
    plies = np.concatenate([np.arange(length) for length in games.lengths])
    return plies, np.repeat(np.arange(len(games.lengths)), games.lengths)


def _by_ply(games: Games, values: np.ndarray, padding: np.generic) -> np.ndarray:  # [N] -> [T, B]
    table = np.full((-(-games.lengths.max() // _PLIES) * _PLIES, GAMES_PER_CHUNK), padding)
    table[_places(games)] = values
    return table


def _replaying_device() -> jax.Device:
    """The host's CPU, since accelerators have other work, unless `JAX_PLATFORMS` leaves it out."""
    allowed = (jax.config.values["jax_platforms"] or "cpu").split(",")
    return jax.local_devices(backend="cpu" if "cpu" in allowed else None)[0]


def _replayed(games: Games, rules: Rules, rows: np.ndarray) -> tuple[Boards, np.ndarray]:
    """The positions before these moves, and each game's ownership."""
    moves = _by_ply(games, games.moves, np.int32(rules.actions - 1))
    colours = _by_ply(games, games.colours, np.int8(1))
    spare = (0, GAMES_PER_CHUNK - len(games.lengths))
    parts = []
    with jax.default_device(_replaying_device()):
        boards = _start(rules, np.pad(games.setup, (spare, (0, 0))), np.pad(games.komi, spare))
        for first in range(0, len(moves), _PLIES):
            part = slice(first, first + _PLIES)
            boards, history, ownership = _replay(rules, boards, moves[part], colours[part])
            parts.append(history)
    places = tuple(index[rows] for index in _places(games))
    boards = jax.tree.map(lambda *leaves: np.concatenate(leaves)[places], *parts)
    return boards, np.asarray(ownership)[: len(games.lengths)]


def _positions(
    games: Games, rows: np.ndarray, boards: Boards, ownership: np.ndarray, value_lambda: float
) -> Positions:
    ply_of, game_of = (index[rows] for index in _places(games))
    values = _by_ply(games, games.values, np.float32(np.nan))
    bootstrap, weight = _lambda_returns(values, value_lambda)
    return Positions(
        boards=boards,
        search=games.search[rows],
        move=games.moves[rows].astype(np.int32),
        winner=games.winner[game_of],
        margin=games.margin[game_of],
        ownership=ownership[game_of],
        played_out=games.played_out[game_of],
        bootstrap_value=bootstrap[ply_of, game_of],
        outcome_weight=weight[ply_of, game_of],
    )
