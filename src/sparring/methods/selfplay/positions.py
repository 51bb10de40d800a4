"""Replaying stored games into the positions that training sees."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from sparring.games.base import BatchedGame, Boards
from sparring.games.go.game import Go
from sparring.games.record import Record
from sparring.methods.selfplay.games import (
    GAMES_PER_CHUNK,
    move_weights,
    search_targets,
    search_values,
)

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
    foreseen: np.ndarray  # [B], the part of the value target that later searches give
    rest: np.ndarray  # [B], the share of it that is left to the outcome


@partial(jax.jit, static_argnums=0)
def _start(game: BatchedGame, setup: jax.Array, komi: jax.Array) -> Boards:
    return game.resume(setup, komi)


@partial(jax.jit, static_argnums=0)
def _replay(
    game: BatchedGame, boards: Boards, moves: jax.Array, colours: jax.Array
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
    """`Positions.foreseen` and `rest`. Moves without a search are passed over."""
    foreseen, rest = np.zeros((2, len(values) + 1, values.shape[1]), np.float32)
    rest[-1] = 1
    for ply in reversed(range(len(values))):
        later = np.where(np.isnan(values[ply]), 1, decay)
        foreseen[ply] = (1 - later) * np.nan_to_num(values[ply]) + later * foreseen[ply + 1]
        rest[ply] = later * rest[ply + 1]
    return foreseen, rest


def replay_games(
    games: list[Record], rules: BatchedGame | None = None, value_lambda: float = 1.0
) -> tuple[Positions, np.ndarray]:
    """The positions of at most a chunk of games, of Go by default, and each one's weight."""
    rules = rules or Go(games[0].size, 0)
    lengths = np.array([len(game.moves) for game in games])
    game_of = np.repeat(np.arange(len(games)), lengths)
    ply_of = np.concatenate([np.arange(length) for length in lengths])
    played = np.concatenate([game.moves for game in games])

    plies = -(-lengths.max() // _PLIES) * _PLIES
    moves = np.full((plies, GAMES_PER_CHUNK), rules.actions - 1, np.int32)
    colours = np.ones((plies, GAMES_PER_CHUNK), np.int8)
    moves[ply_of, game_of] = played
    colours[ply_of, game_of] = np.concatenate([game.colours for game in games])
    setup, komi = (
        np.zeros((GAMES_PER_CHUNK, games[0].setup.size), np.int8),
        np.zeros(GAMES_PER_CHUNK, np.float32),
    )
    setup[: len(games)] = [game.setup for game in games]
    komi[: len(games)] = [game.komi for game in games]

    parts = []
    # On the host's CPU: accelerators are busy with the updates.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        boards = _start(rules, setup, komi)
        for first in range(0, plies, _PLIES):
            part = slice(first, first + _PLIES)
            boards, history, ownership = _replay(rules, boards, moves[part], colours[part])
            parts.append(history)

    values = np.full(moves.shape, np.nan, np.float32)
    values[ply_of, game_of] = np.concatenate([search_values(game) for game in games])
    foreseen, rest = _lambda_returns(values, value_lambda)
    positions = Positions(
        boards=jax.tree.map(lambda *leaves: np.concatenate(leaves)[ply_of, game_of], *parts),
        search=np.concatenate([search_targets(game) for game in games]),
        move=played.astype(np.int32),
        winner=np.array([game.winner for game in games], np.float32)[game_of],
        margin=np.array([game.margin for game in games], np.float32)[game_of],
        ownership=np.asarray(ownership)[game_of],
        played_out=np.array([game.played_out for game in games])[game_of],
        foreseen=foreseen[ply_of, game_of],
        rest=rest[ply_of, game_of],
    )
    return positions, np.concatenate([move_weights(game) for game in games]).astype(np.float64)
