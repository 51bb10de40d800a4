"""How games are stored: setup, komi, moves, search targets and weights, never input planes.

A chunk is a compressed `.npz` file whose per-move arrays hold all its games end to end. Go's
self-play adds the positions that are trained on, so that training need not replay them.
"""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from sparring.experience.chunks import Chunk
from sparring.games.record import BLACK, Record

GAMES_PER_CHUNK = 128

Arrays = dict[str, np.ndarray]


class Games(NamedTuple):
    """G records as columns. They have N moves in all, and a result that is unknown is NaN."""

    komi: np.ndarray  # [G]
    setup: np.ndarray  # [G, P]
    winner: np.ndarray  # [G]
    margin: np.ndarray  # [G]
    played_out: np.ndarray  # [G]
    lengths: np.ndarray  # [G]
    moves: np.ndarray  # [N]
    colours: np.ndarray  # [N]
    search: np.ndarray  # [N, A]
    weights: np.ndarray  # [N]
    values: np.ndarray  # [N]
    prepared: Arrays | None = None
    """What replaying the games gave, if that is stored."""

    @property
    def taught(self) -> np.ndarray:  # [N]
        """Short games may have had no full search at all; their quick ones then stand in."""
        return self.weights > 0 if self.weights.any() else np.ones(len(self.weights), bool)

    @classmethod
    def of(cls, games: Sequence[Record]) -> Self:
        search, weights, values = zip(*map(_targets, games), strict=True)
        return cls(
            komi=np.array([game.komi for game in games], np.float32),
            setup=np.array([game.setup for game in games], np.int8),
            winner=np.array([game.winner for game in games], np.float32),
            margin=np.array([game.margin for game in games], np.float32),
            played_out=np.array([game.played_out for game in games]),
            lengths=np.array([len(game.moves) for game in games], np.int32),
            moves=np.concatenate([game.moves for game in games]).astype(np.int16),
            colours=np.concatenate([game.colours for game in games]).astype(np.int8),
            search=np.concatenate(search).astype(np.float16),
            weights=np.concatenate(weights).astype(np.float16),
            values=np.concatenate(values).astype(np.float16),
        )


def _targets(game: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A game from outside had no search, so it teaches each move that was played."""
    played = game.moves[:, None] == np.arange(game.size**2 + 1)
    return (
        played if game.search is None else game.search,
        np.ones(len(played)) if game.weights is None else game.weights,
        np.full(len(played), np.nan) if game.values is None else game.values,
    )


class GameEncoder:
    """Takes games of one board size."""

    def __init__(self, prepare: Callable[[Games], Arrays] | None = None) -> None:
        self._prepare = prepare
        self._games: list[Record] = []

    def add(self, episode: Record) -> bool:
        self._games.append(episode)
        return len(self._games) == GAMES_PER_CHUNK

    def encode(self) -> tuple[bytes, dict[str, Any]]:
        games, columns = self._games, Games.of(self._games)
        columns.search[~columns.taught] = 0  # Nothing reads these, and zeros take no room.
        arrays = columns._asdict() | (self._prepare(columns) if self._prepare else {})
        del arrays["prepared"]
        return _npz(arrays), {
            "moves": sum(len(game.moves) for game in games),
            "black_won_moves": sum(len(game.moves) for game in games if game.winner == BLACK),
        }


def _npz(arrays: Arrays) -> bytes:
    """As `np.savez_compressed` does, but at the quickest level."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return buffer.getvalue()


@dataclass(frozen=True)
class GameChunk(Chunk[Games]):
    encoder = GameEncoder
    index_blob, name_format, name_key = "index.json", "games-{:05d}.npz", "blob"

    moves: int
    black_won_moves: int

    def decode(self, data: bytes) -> Games:
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            # Older chunks have no values.
            arrays: dict[str, Any] = {"values": np.full(self.moves, np.nan)} | dict(file)
        prepared = {name: arrays.pop(name) for name in arrays.keys() - Games._fields}
        return Games(**arrays, prepared=prepared or None)
