"""A manifest's episodes lie in chunks, each small enough to be read at once.

An index describes the chunks, so that a sampler chooses among them without reading them. A format
is a `Chunk` subclass, whose fields are its index entry, and the encoder that fills one.
"""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

T = TypeVar("T")


class ChunkEncoder(Protocol):
    def add(self, episode: Any) -> bool:
        """Returns whether the chunk is full."""

    def encode(self) -> tuple[bytes, dict[str, Any]]:
        """The chunk, and what the index says of it."""


@dataclass(frozen=True)
class Chunk(ABC, Generic[T]):
    encoder: ClassVar[Callable[[], ChunkEncoder]]
    index_blob: ClassVar[str] = "chunks.json"
    name_format: ClassVar[str] = "chunks/{:05d}"
    name_key: ClassVar[str] = "name"

    manifest: Manifest
    name: str

    @classmethod
    def listed(cls, store: Store, manifests: Iterable[Manifest]) -> list[Self]:
        return [
            cls(manifest, entry.pop(cls.name_key), **entry)
            for manifest in manifests
            for entry in json.loads(store.read(manifest, cls.index_blob))
        ]

    def read(self, store: Store) -> T:
        return self.decode(store.read(self.manifest, self.name))

    @abstractmethod
    def decode(self, data: bytes) -> T: ...


class ChunkWriter:
    def __init__(self, kind: type[Chunk[Any]], out: Attempt) -> None:
        self._kind, self._out = kind, out
        self._open: dict[tuple[tuple[str, Any], ...], ChunkEncoder] = defaultdict(kind.encoder)
        self._index: list[dict[str, Any]] = []

    def add(self, episode: Any, **labels: Any) -> None:
        """Only episodes with equal labels, such as a split, share a chunk. The index has them."""
        if self._open[group := tuple(labels.items())].add(episode):
            self._flush(group)

    def close(self) -> None:
        for group in list(self._open):
            self._flush(group)
        self._out.write(self._kind.index_blob, json.dumps(self._index).encode())

    def _flush(self, group: tuple[tuple[str, Any], ...]) -> None:
        name = self._kind.name_format.format(len(self._index))
        data, entry = self._open.pop(group).encode()
        self._out.write(name, data)
        self._index.append(dict(group) | {self._kind.name_key: name} | entry)
