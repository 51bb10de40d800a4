"""How games are stored: setup, komi, moves, search targets and weights, never input planes.

A chunk is a compressed `.npz` file whose per-move arrays hold all its games end to end.
"""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparring.experience.chunks import Chunk
from sparring.games.record import BLACK, Record

GAMES_PER_CHUNK = 128


def search_targets(record: Record) -> np.ndarray:  # [T, A]
    """What the search found; for a game from outside, the move that was played."""
    if record.search is not None:
        return record.search
    return np.eye(record.size**2 + 1, dtype=np.float16)[record.moves]


def move_weights(record: Record) -> np.ndarray:  # [T]
    return np.ones(len(record.moves)) if record.weights is None else record.weights


def search_values(record: Record) -> np.ndarray:  # [T]
    return np.full(len(record.moves), np.nan) if record.values is None else record.values


class _GameEncoder:
    """Takes games of one board size."""

    def __init__(self) -> None:
        self._games: list[Record] = []

    def add(self, episode: Record) -> bool:
        self._games.append(episode)
        return len(self._games) == GAMES_PER_CHUNK

    def encode(self) -> tuple[bytes, dict[str, Any]]:
        games, buffer = self._games, io.BytesIO()
        np.savez_compressed(
            buffer,
            komi=np.array([game.komi for game in games], np.float32),
            setup=np.array([game.setup for game in games], np.int8),
            winner=np.array([game.winner for game in games], np.float32),  # None becomes NaN.
            margin=np.array([game.margin for game in games], np.float32),
            played_out=np.array([game.played_out for game in games]),
            lengths=np.array([len(game.moves) for game in games], np.int32),
            moves=np.concatenate([game.moves for game in games]).astype(np.int16),
            colours=np.concatenate([game.colours for game in games]).astype(np.int8),
            search=np.concatenate([search_targets(game) for game in games]).astype(np.float16),
            weights=np.concatenate([move_weights(game) for game in games]).astype(np.float16),
            values=np.concatenate([search_values(game) for game in games]).astype(np.float16),
        )
        return buffer.getvalue(), {
            "moves": sum(len(game.moves) for game in games),
            "black_won_moves": sum(len(game.moves) for game in games if game.winner == BLACK),
        }


@dataclass(frozen=True)
class GameChunk(Chunk[list[Record]]):
    encoder = _GameEncoder
    index_blob, name_format, name_key = "index.json", "games-{:05d}.npz", "blob"

    moves: int
    black_won_moves: int

    def decode(self, data: bytes) -> list[Record]:
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            arrays = dict(file)
        games = []
        for game, end in enumerate(np.cumsum(arrays["lengths"])):
            moves = slice(end - arrays["lengths"][game], end)
            winner, margin = float(arrays["winner"][game]), float(arrays["margin"][game])
            games.append(
                Record(
                    size=math.isqrt(arrays["setup"].shape[1]),
                    komi=float(arrays["komi"][game]),
                    setup=arrays["setup"][game],
                    moves=arrays["moves"][moves],
                    colours=arrays["colours"][moves],
                    winner=None if math.isnan(winner) else int(winner),
                    margin=None if math.isnan(margin) else margin,
                    search=arrays["search"][moves],
                    weights=arrays["weights"][moves],
                    played_out=bool(arrays["played_out"][game]),
                    values=arrays["values"][moves] if "values" in arrays else None,
                )
            )
        return games
