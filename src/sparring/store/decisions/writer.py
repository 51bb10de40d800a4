"""One replica's part of the log: numbered segments in the inbox, which `settle` takes in."""

import hashlib
import logging
import os
import secrets
import socket
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparring.common import clock
from sparring.common.errors import StoreError
from sparring.store.decisions import rows
from sparring.store.line import Line

log = logging.getLogger("sparring.serve")

FLUSH_SECONDS = 2
"""A replica that is killed loses what it took in this time, and while its last write lasted."""
BUFFER_BYTES = 128 << 20

_LONGEST_SILENCE = 60
_BYTES_OF_A_CALL, _BYTES_OF_A_ROW = 1000, 200


class _Call(NamedTuple):
    arrays: dict[str, np.ndarray]
    time: float
    serial: int
    generation: int
    canary: int
    share: float
    explore: float
    episodes: Sequence[bytes | str | None]


class _Segment(NamedTuple):
    key: str
    data: bytes
    held: int
    """The bytes of the buffer that it stands for."""


class Writer:
    """Any thread may call `decide` and `reward`, which never wait for the store."""

    def __init__(
        self, line: Line, wait: float, most_bytes: int = BUFFER_BYTES, *, needs_line: bool = False
    ) -> None:
        """`wait` is the time that a reward may take, in seconds.

        With `needs_line`, a store that lacks the line counts as away. A write would make its folder
        anew, and the rows there would be lost when the store came back.
        """
        self._line, self._most_bytes, self._needs_line = line, most_bytes, needs_line
        self.replica = secrets.randbits(64)
        self.dropped = {"decisions": 0, "rewards": 0}
        """What the buffer had no room for, since the start."""
        self.failure: str | None = None
        """Why the store does not take the log at present."""
        self.held = 0
        """The bytes in the buffer."""
        # Even with nothing to say a replica writes this often, to show that it holds no reward.
        self._beat = min(max(wait / 10, FLUSH_SECONDS), _LONGEST_SILENCE)
        self._calls: list[_Call] = []
        self._rewards: list[tuple[float, int, float, float, bool]] = []
        self._serial, self._number, self._through = secrets.randbits(63) + 1, 0, clock.now()
        self._time = self._through
        self._gap: tuple[float, float] | None = None
        """The times of the first and the last decision dropped since the last segment."""
        self._unwritten: _Segment | None = None
        self._taking, self._writing = threading.Lock(), threading.Lock()
        self._stopped = threading.Event()

    def decide(
        self,
        observation: Mapping[str, np.ndarray],  # [N, ...] by input name, with the mask
        action: np.ndarray,  # [N, ...], in the policy's form
        probability: np.ndarray,  # [N]
        generation: int,
        *,
        episodes: Sequence[bytes | str | None] | None = None,
        canary: int = rows.NO_CANARY,
        share: float = 0.0,
        explore: float = 0.0,
    ) -> list[str]:
        """Returns the decisions' ids. The arrays are kept, so the caller must not change them."""
        arrays, count = {**observation, "action": action, "probability": probability}, len(action)
        size = _BYTES_OF_A_CALL + count * _BYTES_OF_A_ROW
        for array in arrays.values():
            size += array.nbytes
        for name in episodes or ():
            size += len(name or "")
        with self._taking:
            time, first = self._now(), self._serial
            self._serial += count
            if self._has_room(size, "decisions", count):
                settings, named = (generation, canary, share, explore), episodes or [None] * count
                self._calls.append(_Call(arrays, time, first, *settings, named))
            else:
                self._gap = self._gap[0] if self._gap else time, time
        return [rows.decision_id(time, serial) for serial in range(first, first + count)]

    def reward(self, rewards: Sequence[tuple[str, float, bool]]) -> bool:
        """Takes `(decision, reward, done)`, whose ids pass `is_decision_id`, if all have room."""
        parsed = [(rows.parse_id(decision), reward, done) for decision, reward, done in rewards]
        with self._taking:
            if not self._has_room(len(parsed) * _BYTES_OF_A_ROW, "rewards", len(parsed)):
                return False
            time = self._now()
            self._rewards += [(*made, time, reward, done) for made, reward, done in parsed]
        return True

    def start(self) -> None:
        """Flushes in a thread of its own from now on."""
        threading.Thread(target=self._keep_flushing, name="decision-log", daemon=True).start()

    def flush(self) -> None:
        """Stores all that has been taken. After a `StoreError`, the next call tries it again."""
        with self._writing:
            self._write()  # The same bytes under the same key, in case the first try did arrive.
            self._cut()
            self._write()

    def close(self) -> None:
        """The last flush, once no request is under way. It may be repeated if it raises."""
        self._stopped.set()
        self.flush()

    def _now(self) -> float:
        """It never runs backwards, so a replica's decisions keep their order."""
        self._time = max(self._time, clock.now())
        return self._time

    def _has_room(self, size: int, kind: str, count: int) -> bool:
        if self.held + size > self._most_bytes:
            self.dropped[kind] += count
            return False
        self.held += size
        return True

    def _keep_flushing(self) -> None:
        pause = 0
        while not self._stopped.wait(pause):
            pause = FLUSH_SECONDS
            is_due = not self._number or clock.now() >= self._through + self._beat
            if not (is_due or self.held or self.failure):
                continue
            try:
                self.flush()
            except StoreError as error:
                if not self.failure:
                    log.warning("The decision log waits in memory. %s", error)
                self.failure = str(error)
            else:
                if self.failure:
                    log.info("The decision log is being stored again.")
                self.failure = None

    def _cut(self) -> None:
        with self._taking:
            calls, rewards, held, since = self._calls, self._rewards, self.held, self._through
            self._calls, self._rewards, self._through = [], [], self._now()
            note: dict[str, Any] = {
                "number": self._number,
                "through": self._through,
                "beat": self._beat,
                "dropped": sum(self.dropped.values()),
                "closed": self._stopped.is_set(),
                "gap": self._gap,
            }
            self._gap = None
        note |= {"replica": self.replica, "host": socket.gethostname(), "pid": os.getpid()}
        tables = [np.array(rewards, rows.REWARD), *([self._table(calls)] if calls else [])]
        key = f"inbox/{int(since):011d}-{self.replica:016x}-{self._number:010d}"
        self._unwritten = _Segment(rows.log_key(self._line, key), rows.pack(note, *tables), held)
        self._number += 1

    def _write(self) -> None:
        if segment := self._unwritten:
            if self._needs_line and not self._line.find_registry():
                raise StoreError(f"The line '{self._line.name}' is gone from its store.")
            self._line.store.objects.put(segment.key, segment.data)
            with self._taking:
                self._unwritten, self.held = None, self.held - segment.held

    def _table(self, calls: list[_Call]) -> np.ndarray:
        counts = np.array([len(call.episodes) for call in calls])
        columns = {
            name: np.repeat([getattr(call, name) for call in calls], counts)
            for name in ("time", "serial", "generation", "canary", "share", "explore")
        }
        columns["serial"] = columns["serial"].astype(np.uint64) + (
            np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        ).astype(np.uint64)
        columns["replica"] = np.full(counts.sum(), self.replica, np.uint64)
        hashes = [_hashed(name) if name else 0 for call in calls for name in call.episodes]
        columns["episode"] = np.array(hashes, np.uint64)
        for name in sorted(calls[0].arrays):
            columns[name] = np.concatenate([call.arrays[name] for call in calls])
        own = {name: columns.pop(name).astype(kind) for name, kind in rows.DECIDED.items()}
        return rows.table(own | columns)


def _hashed(name: bytes | str) -> int:
    data = name if isinstance(name, bytes) else name.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) or 1
