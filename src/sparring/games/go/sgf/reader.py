"""Go records from outside, stored as self-play stores its own games."""

from collections.abc import Iterable
from functools import cached_property

from sparring.data.reader import Ingested, Reader
from sparring.data.sources import SourceFile
from sparring.experience.chunks import ChunkWriter
from sparring.games.chunks import GameChunk
from sparring.games.go.sgf import files as sgf
from sparring.store.store import Attempt

_VERSION = 2  # raise it when files would turn into other records, and they are read again


class SgfReader(Reader):
    looks_for = sgf.LOOKS_FOR

    @cached_property
    def _size(self) -> int:
        return int(self.recipe.to_json()["env"]["size"])

    def identity(self) -> str:
        return f"sgf-{_VERSION} size {self._size}"

    def wants(self, name: str) -> bool:
        return sgf.wants(name)

    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        found, writer = Ingested(), ChunkWriter(GameChunk, out)
        for file in files:
            for game in sgf.read_games(file, self._size):
                if isinstance(game, sgf.Skipped):
                    found.skipped.append({"file": game.file, "reason": game.reason})
                    continue
                found.usable[file.name] = found.usable.get(file.name, 0) + 1
                for record in game.records:
                    writer.add(record)
                    found.steps += len(record.moves)
        writer.close()
        return found
