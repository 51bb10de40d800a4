"""Checkpoints inside a train stage, from which a preempted stage goes on.

Every method's train stage has these, so JAX is imported only to read or write one.
"""

import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sparring.common.errors import CorruptError
from sparring.learner.metrics import Row
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, DamagedError, Store, manifest_key

if TYPE_CHECKING:
    from sparring.learner.weights import Arrays


@dataclass(frozen=True)
class Snapshot:
    step: int
    """Updates done in this stage. Keys and the data position follow from it."""
    arrays: "Arrays"
    """The state and the carry."""
    rows: list[Row]


class Snapshots:
    """The snapshots of one stage. Each is deleted once a later one is whole."""

    def __init__(
        self, store: Store, prefix: str, commit: Callable[[Attempt, dict[str, Any]], Manifest]
    ) -> None:
        self._store = store
        self._prefix = prefix
        self._commit = commit
        self._writer = ThreadPoolExecutor(1, "snapshot")
        self._writing: Future[None] | None = None

    def latest(self) -> Snapshot | None:
        from sparring.learner.checkpoint import read_arrays

        while ids := self._store.ids_under(self._prefix):
            try:
                manifest = self._store.manifest(ids[-1])
                rows = json.loads(self._store.read(manifest, "metrics.json"))
                return Snapshot(manifest.summary["step"], read_arrays(self._store, manifest), rows)
            except DamagedError as error:
                if self._store.has(ids[-1]):  # Else another run has just replaced it.
                    self._store.passed_over[error.key] = str(error)
                    self._store.set_aside(manifest_key(ids[-1]))
        return None

    def save(self, snapshot: Snapshot) -> None:
        """Starts to write in the background, once the snapshot before is whole."""
        self.wait()
        self._writing = self._writer.submit(self._write, snapshot)

    def wait(self) -> None:
        """Raises what went wrong in the background."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def clear(self, before: str | None = None) -> None:
        for manifest_id in self._store.ids_under(self._prefix):
            if before is None or manifest_id < before:
                if manifest := self._store.find_undamaged(manifest_id):
                    self._store.remove(manifest)
                else:
                    self._store.set_aside(manifest_key(manifest_id))

    def _write(self, snapshot: Snapshot) -> None:
        from sparring.learner.checkpoint import write_arrays

        out = self._store.attempt(f"{self._prefix}{snapshot.step:010d}")
        write_arrays(out, snapshot.arrays)
        out.write("metrics.json", json.dumps(snapshot.rows).encode())
        try:
            self._commit(out, {"step": snapshot.step})
        except CorruptError:
            if self._store.find(out.id):  # Else another run's came first, and is gone again.
                raise
            out.discard()
        self.clear(before=out.id)
