"""How games are stored: setup, komi, moves, search targets and weights, never input planes.

A manifest's games lie in chunks, small enough to be replayed at once. Each chunk is a compressed
`.npz` file whose per-move arrays hold all its games end to end. `index.json` says how many moves
each chunk has, so that training can choose among chunks without reading them.
"""

import io
import json
import math
from dataclasses import dataclass

import numpy as np

from sparring.games.go.record import BLACK, Record
from sparring.store.records.manifests import Blob, Manifest
from sparring.store.store import Attempt, Store

GAMES_PER_CHUNK = 128
_INDEX = "index.json"


@dataclass(frozen=True)
class Chunk:
    manifest_id: str
    blob: Blob
    moves: int
    black_won_moves: int

    def read(self, store: Store) -> list[Record]:
        return _decode(store.read_blob(self.manifest_id, self.blob))


def chunks_of(store: Store, manifest: Manifest) -> list[Chunk]:
    return [
        Chunk(manifest.id, manifest.blobs[entry["blob"]], entry["moves"], entry["black_won_moves"])
        for entry in json.loads(store.read(manifest, _INDEX))
    ]


class ChunkWriter:
    """Writes games of one board size as they come. Games without a move are left out."""

    def __init__(self, out: Attempt) -> None:
        self.games = 0
        self.moves = 0
        self._out = out
        self._waiting: list[Record] = []
        self._index: list[dict[str, object]] = []

    def add(self, record: Record) -> None:
        if len(record.moves):
            self.games += 1
            self.moves += len(record.moves)
            self._waiting.append(record)
        if len(self._waiting) == GAMES_PER_CHUNK:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._out.write(_INDEX, json.dumps(self._index).encode())

    def _flush(self) -> None:
        games, self._waiting = self._waiting, []
        if not games:
            return
        name = f"games-{len(self._index):05d}.npz"
        self._out.write(name, _encode(games))
        self._index.append(
            {
                "blob": name,
                "moves": sum(len(game.moves) for game in games),
                "black_won_moves": sum(len(game.moves) for game in games if game.winner == BLACK),
            }
        )


def search_targets(record: Record) -> np.ndarray:  # [T, P + 1]
    """What the search found; for a game from outside, the move that was played."""
    if record.search is not None:
        return record.search
    return np.eye(record.size**2 + 1, dtype=np.float16)[record.moves]


def move_weights(record: Record) -> np.ndarray:  # [T]
    return np.ones(len(record.moves)) if record.weights is None else record.weights


def _encode(games: list[Record]) -> bytes:
    buffer = io.BytesIO()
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
    )
    return buffer.getvalue()


def _decode(data: bytes) -> list[Record]:
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        arrays = dict(file)
    ends = np.cumsum(arrays["lengths"])
    games = []
    for game, end in enumerate(ends):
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
            )
        )
    return games
