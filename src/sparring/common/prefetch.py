"""Loading what comes next in the background."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Prefetcher:
    def __init__(self, name: str, threads: int = 1) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._held: dict[Hashable, dict[Any, Future[Any]]] = {}

    def fetch(self, load: Callable[[K], V], keys: Sequence[K], reader: Hashable = None) -> V:
        """`load(keys[0])`, while the other keys load. Forgets this reader's other results."""
        return self.start(load, keys, reader).result()

    def start(
        self, load: Callable[[K], V], keys: Sequence[K], reader: Hashable = None
    ) -> Future[V]:
        """Like `fetch`, without waiting."""
        held = self._held.get(reader, {})
        self._held[reader] = held = {
            key: held.get(key) or self._pool.submit(load, key) for key in dict.fromkeys(keys)
        }
        return held[keys[0]]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
