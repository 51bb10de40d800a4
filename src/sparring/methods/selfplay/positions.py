"""Replaying stored games into the positions that training sees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.games.go import rules
from sparring.games.go.record import Record
from sparring.games.go.rules import Boards
from sparring.methods.selfplay.games import GAMES_PER_CHUNK, move_weights, search_targets

_PLIES = 16  # Replayed per call, so that one compiled program serves games of every length.


class Positions(NamedTuple):
    """Each position before a move. Outcomes are Black's, and NaN where the record has none."""

    boards: Boards
    search: np.ndarray  # [B, P + 1]
    move: np.ndarray  # [B]
    winner: np.ndarray  # [B]
    margin: np.ndarray  # [B]
    ownership: np.ndarray  # [B, P] int8
    played_out: np.ndarray  # [B], whether `ownership` means anything


@jax.jit
def _start(setup: jax.Array, komi: jax.Array) -> Boards:
    return rules.from_stones(setup, jnp.ones_like(komi), komi)


@jax.jit
def _replay(
    boards: Boards, moves: jax.Array, colours: jax.Array
) -> tuple[Boards, Boards, jax.Array]:
    """The last boards, all those before them, and the ownership at the end.

    `moves` and `colours` are [T, B]; past a game's end they are passes.
    """

    def ply(boards: Boards, given: tuple[jax.Array, jax.Array]) -> tuple[Boards, Boards]:
        move, colour = given
        before = boards._replace(
            to_play=colour,
            ko=jnp.where(colour == boards.to_play, boards.ko, rules.NONE),
            # A record may go on after two passes, and past our limit of moves.
            passes=jnp.minimum(boards.passes, 1),
            moves=jnp.zeros_like(boards.moves),
        )
        return rules.play(before, move), before

    boards, history = jax.lax.scan(ply, boards, (moves, colours))
    return boards, history, rules.ownership(boards)


def replay_games(games: list[Record]) -> tuple[Positions, np.ndarray]:
    """The positions of at most a chunk of games, in order, and each one's weight."""
    points = games[0].size ** 2
    lengths = np.array([len(game.moves) for game in games])
    game_of = np.repeat(np.arange(len(games)), lengths)
    ply_of = np.concatenate([np.arange(length) for length in lengths])
    played = np.concatenate([game.moves for game in games])

    plies = -(-lengths.max() // _PLIES) * _PLIES
    moves = np.full((plies, GAMES_PER_CHUNK), points, np.int32)
    colours = np.ones((plies, GAMES_PER_CHUNK), np.int8)
    moves[ply_of, game_of] = played
    colours[ply_of, game_of] = np.concatenate([game.colours for game in games])
    setup, komi = (
        np.zeros((GAMES_PER_CHUNK, points), np.int8),
        np.zeros(GAMES_PER_CHUNK, np.float32),
    )
    setup[: len(games)] = [game.setup for game in games]
    komi[: len(games)] = [game.komi for game in games]

    parts = []
    # On the host's CPU: accelerators are busy with the updates.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        boards = _start(setup, komi)
        for first in range(0, plies, _PLIES):
            part = slice(first, first + _PLIES)
            boards, history, ownership = _replay(boards, moves[part], colours[part])
            parts.append(history)

    positions = Positions(
        boards=jax.tree.map(lambda *leaves: np.concatenate(leaves)[ply_of, game_of], *parts),
        search=np.concatenate([search_targets(game) for game in games]),
        move=played.astype(np.int32),
        winner=np.array([game.winner for game in games], np.float32)[game_of],
        margin=np.array([game.margin for game in games], np.float32)[game_of],
        ownership=np.asarray(ownership)[game_of],
        played_out=np.array([game.played_out for game in games])[game_of],
    )
    return positions, np.concatenate([move_weights(game) for game in games]).astype(np.float64)
