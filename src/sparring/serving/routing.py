"""Which generation answers an episode: the champion, a canary, or the one that it began with."""

import hashlib
import random
import threading
import uuid
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sparring.common import clock
from sparring.store.decisions.rows import NO_CANARY, log_key, pack, unpack
from sparring.store.line import Line
from sparring.store.objects import MissingError
from sparring.store.records.registry import Registry

KEPT_SECONDS = 86_400
"""An episode is routed anew after this time, so that one which never ends leaves a former agent."""
MOST_EPISODES = 200_000

_SHARED = np.dtype(
    [("name", "u8"), ("began", "f8"), ("generation", "i4"), ("canary", "i4"), ("share", "f8")]
)


class Route(NamedTuple):
    generation: int
    canary: int = NO_CANARY
    """The generation whose trial the episode belongs to, on either side."""
    share: float = 0.0


class Split(NamedTuple):
    """How new episodes are shared out."""

    champion: int
    canary: int = NO_CANARY
    share: float = 0.0
    salt: bytes = b""

    @classmethod
    def of(cls, registry: Registry) -> Self:
        """It depends on the registry alone, so every replica has the same one."""
        if not (trial := registry.canary):
            return cls(registry.champion)
        salt = f"{registry.history[0].when}/{trial.generation}/{trial.began}/".encode()
        return cls(registry.champion, trial.generation, trial.share, salt)

    def route(self, episode: bytes | None) -> Route:
        """A decision without an episode is drawn by itself."""
        if not self.share:
            return Route(self.champion)
        draw = _hashed(self.salt + episode) / 2**64 if episode else random.random()
        return Route(self.canary if draw < self.share else self.champion, self.canary, self.share)


@dataclass(slots=True)
class _Episode:
    route: Route
    began: float
    shared: bool = False
    decision: str = ""
    """Its newest at this replica."""


class Episodes:
    """The routes of the episodes under way, which replicas tell each other through the store."""

    def __init__(self, line: Line) -> None:
        self._line, self._lock = line, threading.Lock()
        self._known: OrderedDict[int, _Episode] = OrderedDict()
        self._by_decision: dict[str, int] = {}
        self._read: set[str] = set()

    def route(self, episode: bytes, split: Split, *, anew: bool = False) -> Route:
        name, now = _hashed(episode), clock.now()
        with self._lock:
            if not anew and (found := self._known.get(name)) and now < found.began + KEPT_SECONDS:
                self._known.move_to_end(name)
            else:
                self._put(name, found := _Episode(split.route(episode), now))
        return found.route

    def note(self, episode: bytes, decision: str) -> None:
        name = _hashed(episode)
        with self._lock:
            if found := self._known.get(name):
                self._by_decision.pop(found.decision, None)
                found.decision, self._by_decision[decision] = decision, name

    def end(self, decision: str) -> None:
        """After an episode's last decision, its name may begin another."""
        with self._lock:
            if (name := self._by_decision.get(decision)) is not None:
                self._drop(name)

    def tell(self) -> None:
        """Stores the episodes that have begun here since the last call."""
        with self._lock:
            new = [(name, each) for name, each in self._known.items() if not each.shared]
        if not new:
            return
        rows = np.array([(name, each.began, *each.route) for name, each in new], _SHARED)
        key = log_key(self._line, f"episodes/{int(clock.now()):011d}-{uuid.uuid4().hex}")
        self._line.store.objects.put(key, pack({}, rows))
        self._read.add(key)
        for _, each in new:
            each.shared = True

    def hear(self) -> None:
        """Takes in what other replicas have stored. Of two routes, the earlier one holds."""
        store, oldest = self._line.store, clock.now() - KEPT_SECONDS
        prefix = log_key(self._line, "episodes/")
        keys = {info.key for info in store.objects.list(prefix)}
        for key in sorted(keys):
            if key < f"{prefix}{int(oldest):011d}":
                store.objects.delete(key)
            elif key not in self._read:
                with store.skip_damaged(), suppress(MissingError):
                    self._merge(unpack(store, key)[1][0], oldest)
        self._read = keys

    def _merge(self, rows: np.ndarray, oldest: float) -> None:
        for name, began, *route in rows[rows["began"] > oldest].tolist():
            with self._lock:
                if not ((own := self._known.get(name)) and oldest < own.began <= began):
                    self._put(name, _Episode(Route(*route), began, shared=True))

    def _put(self, name: int, episode: _Episode) -> None:
        self._drop(name)
        self._known[name] = episode
        if len(self._known) > MOST_EPISODES:
            self._drop(next(iter(self._known)))

    def _drop(self, name: int) -> None:
        if old := self._known.pop(name, None):
            self._by_decision.pop(old.decision, None)


def _hashed(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
