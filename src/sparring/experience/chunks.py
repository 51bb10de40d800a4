"""A manifest's episodes lie in chunks, each small enough to be read at once.

An index describes the chunks, so that a sampler chooses among them without reading them. A format
is a `Chunk` subclass, whose fields are its index entry, and the encoder that fills one.
"""

import json
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

T = TypeVar("T")
_Group = tuple[tuple[str, Any], ...]


class ChunkEncoder(Protocol):
    def add(self, episode: Any) -> bool:
        """Returns whether the chunk is full."""

    def encode(self) -> tuple[bytes, dict[str, Any]]:
        """The chunk, and what the index says of it."""


@dataclass(frozen=True)
class Chunk(ABC, Generic[T]):
    """A handle on some stored episodes, which are read only when they are needed.

    A subclass is a dataclass that sets `encoder` and defines `decode`. Its further fields come from
    the chunk's entry in the index.
    """

    encoder: ClassVar[Callable[[], ChunkEncoder]]
    """Makes the object that gathers one chunk's episodes and turns them into bytes."""
    index_blob: ClassVar[str] = "chunks.json"
    """The name of the blob that lists the chunks."""
    name_format: ClassVar[str] = "chunks/{:05d}"
    """The pattern of the chunks' blob names."""
    name_key: ClassVar[str] = "name"
    """The key that holds the blob's name in an entry of the index."""

    manifest: Manifest
    """The dataset or shard that the chunk belongs to."""
    name: str
    """The name of its blob."""

    @classmethod
    def listed(cls, store: Store, manifests: Iterable[Manifest]) -> list[Self]:
        """The chunks of these manifests, in order. Only their indexes are read."""
        return [
            cls(manifest, entry.pop(cls.name_key), **entry)
            for manifest in manifests
            for entry in json.loads(store.read(manifest, cls.index_blob))
        ]

    def read(self, store: Store) -> T:
        """Fetches the chunk's blob, and decodes it."""
        return self.decode(store.read(self.manifest, self.name))

    @abstractmethod
    def decode(self, data: bytes) -> T:
        """Turns the stored bytes back into episodes."""


class ChunkWriter:
    """Packs episodes into chunks of one kind, and stores them.

    With `threads`, full chunks are encoded and stored on so many, while the caller goes on. A
    failure there is raised by a later call. `encoder` replaces that of the `kind`.
    """

    def __init__(
        self,
        kind: type[Chunk[Any]],
        out: Attempt,
        encoder: Callable[[], ChunkEncoder] | None = None,
        threads: int = 0,
    ) -> None:
        self._kind, self._out, self._threads = kind, out, threads
        self._open: dict[_Group, ChunkEncoder] = defaultdict(encoder or kind.encoder)
        self._pool = ThreadPoolExecutor(threads, "writer") if threads else None
        self._writing: deque[Future[dict[str, Any]]] = deque()
        self._index: list[dict[str, Any]] = []

    def add(self, episode: Any, **labels: Any) -> None:
        """Only episodes with equal labels, such as a split, share a chunk. The index has them."""
        if self._open[group := tuple(labels.items())].add(episode):
            self._flush(group)

    def close(self) -> None:
        """Stores the remaining episodes and the index. Without this call, no chunk is listed."""
        for group in list(self._open):
            self._flush(group)
        if self._pool:
            self._pool.shutdown()
        self._wait(leave=0)
        self._out.write(self._kind.index_blob, json.dumps(self._index).encode())

    def _flush(self, group: _Group) -> None:
        name = self._kind.name_format.format(len(self._index) + len(self._writing))
        encoder = self._open.pop(group)

        def write() -> dict[str, Any]:
            data, entry = encoder.encode()
            self._out.write(name, data)
            return dict(group) | {self._kind.name_key: name} | entry

        if self._pool:
            self._writing.append(self._pool.submit(write))
            self._wait(leave=self._threads)
        else:
            self._index.append(write())

    def _wait(self, leave: int) -> None:
        while len(self._writing) > leave or (self._writing and self._writing[0].done()):
            self._index.append(self._writing.popleft().result())
