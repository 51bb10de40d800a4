"""Replaying stored games into the positions that training sees."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from sparring.games.chunks import GAMES_PER_CHUNK, Games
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
    """The positions of at most a chunk of games."""
    game_of = np.repeat(np.arange(len(games.lengths)), games.lengths)
    ply_of = np.concatenate([np.arange(length) for length in games.lengths])
    plies = -(-games.lengths.max() // _PLIES) * _PLIES

    def by_ply(values: np.ndarray, padding: np.generic) -> np.ndarray:  # [N] -> [T, B]
        table = np.full((plies, GAMES_PER_CHUNK), padding)
        table[ply_of, game_of] = values
        return table

    moves = by_ply(games.moves, np.int32(rules.actions - 1))
    colours = by_ply(games.colours, np.int8(1))
    spare = (0, GAMES_PER_CHUNK - len(games.lengths))
    parts = []
    # On the host's CPU: accelerators are busy with the updates.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        boards = _start(rules, np.pad(games.setup, (spare, (0, 0))), np.pad(games.komi, spare))
        for first in range(0, plies, _PLIES):
            part = slice(first, first + _PLIES)
            boards, history, ownership = _replay(rules, boards, moves[part], colours[part])
            parts.append(history)

    bootstrap, weight = _lambda_returns(by_ply(games.values, np.float32(np.nan)), value_lambda)
    return Positions(
        boards=jax.tree.map(lambda *leaves: np.concatenate(leaves)[ply_of, game_of], *parts),
        search=games.search,
        move=games.moves.astype(np.int32),
        winner=games.winner[game_of],
        margin=games.margin[game_of],
        ownership=np.asarray(ownership)[game_of],
        played_out=games.played_out[game_of],
        bootstrap_value=bootstrap[ply_of, game_of],
        outcome_weight=weight[ply_of, game_of],
    )
