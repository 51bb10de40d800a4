"""A store: manifests and their blobs, on top of plain objects."""

import os
import time
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sparring.errors import CorruptError
from sparring.store.objects import MissingError, Objects, PreconditionError
from sparring.store.objects.uris import is_bucket, open_objects
from sparring.store.records.checksummed_json import seal, sha256, unseal
from sparring.store.records.manifests import Blob, Manifest, Provenance, timestamp

LINES = "lines/"
_PARALLEL_READS = 16


def choose_store(given: str | None, recipes: str | None = None) -> str:
    """The store to use: the one given, else $SPARRING_STORE, else the recipe's, else ./store."""
    return given or os.environ.get("SPARRING_STORE") or recipes or "store"


def manifest_key(manifest_id: str) -> str:
    return f"{LINES}{manifest_id}.json"


def blob_key(manifest_id: str, blob: Blob) -> str:
    return f"{LINES}{manifest_id}/{blob.path}"


class Store:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects

    @classmethod
    def open(cls, uri: str) -> "Store":
        """Opens a folder, `gs://` or `s3://` prefix. Nothing is created before the first write."""
        return cls(open_objects(uri))

    @property
    def uri(self) -> str:
        return self.objects.uri

    def line_names(self) -> list[str]:
        return list(self.objects.folders(LINES))

    def find(self, manifest_id: str) -> Manifest | None:
        """The manifest, or None if that work has not happened."""
        key = manifest_key(manifest_id)
        try:
            data, _ = self.objects.read(key)
        except MissingError:
            return None
        manifest = unseal(data, Manifest, self.objects.location(key))
        if manifest.id != manifest_id:
            raise CorruptError(
                f"{self.objects.location(key)} holds the manifest of {manifest.id}. A line cannot "
                "be renamed by moving its files: move them back, and fork it with start_from."
            )
        return manifest

    def manifest(self, manifest_id: str) -> Manifest:
        """A manifest that must exist, because another stored object names it."""
        if (manifest := self.find(manifest_id)) is None:
            location = self.objects.location(manifest_key(manifest_id))
            raise CorruptError(f"{location} is missing. Restore it from a backup.")
        return manifest

    def manifests(self, ids: Sequence[str]) -> list[Manifest]:
        """Many manifests, in order; from a bucket, side by side."""
        if not is_bucket(self.uri):
            return [self.manifest(manifest_id) for manifest_id in ids]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(self.manifest, ids))

    def ids_under(self, prefix: str) -> list[str]:
        """The sorted ids of the manifests that start with `prefix`, in the same folder as it."""
        depth = manifest_key(prefix).count("/")
        keys = (info.key for info in self.objects.list(LINES + prefix))
        return [
            key.removeprefix(LINES).removesuffix(".json")
            for key in keys
            if key.endswith(".json") and key.count("/") == depth
        ]

    def read(self, manifest: Manifest, name: str) -> bytes:
        """One of a manifest's blobs, checked against its checksum."""
        return self.read_blob(manifest.id, manifest.blobs[name])

    def read_blob(self, manifest_id: str, blob: Blob) -> bytes:
        key = blob_key(manifest_id, blob)
        location = self.objects.location(key)
        try:
            data, _ = self.objects.read(key)
        except MissingError as error:
            raise CorruptError(
                f"{location} is missing: it was pruned, or must be restored from a backup."
            ) from error
        if sha256(data) != blob.sha256:
            raise CorruptError(f"{location} does not match its checksum. Restore it from a backup.")
        return data

    def attempt(self, manifest_id: str) -> "Attempt":
        return Attempt(self, manifest_id)

    def remove(self, manifest: Manifest) -> None:
        """Deletes scratch work. The manifest goes first, so that it never names a missing blob."""
        self.objects.delete(manifest_key(manifest.id))
        for blob in manifest.blobs.values():
            self.objects.delete(blob_key(manifest.id, blob))


class Attempt:
    """One try at a piece of work. It writes under its own prefix, and counts once committed."""

    def __init__(self, store: Store, manifest_id: str) -> None:
        self.store = store
        self.id = manifest_id
        self._prefix = uuid.uuid4().hex[:12]
        self._blobs: dict[str, Blob] = {}
        self._started = time.monotonic()

    def write(self, name: str, data: bytes) -> None:
        blob = Blob(path=f"{self._prefix}/{name}", size=len(data), sha256=sha256(data))
        self.store.objects.put(blob_key(self.id, blob), data)
        self._blobs[name] = blob

    def commit(
        self,
        provenance: Provenance,
        stage: str,
        generation: int | None,
        inputs: Iterable[str],
        summary: dict[str, Any],
    ) -> Manifest:
        """Publishes the work. If another attempt was first, returns that one's manifest instead."""
        manifest = Manifest(
            **provenance.model_dump(),
            id=self.id,
            stage=stage,
            generation=generation,
            created=timestamp(),
            seconds=round(time.monotonic() - self._started, 3),
            inputs=list(dict.fromkeys(inputs)),
            blobs=self._blobs,
            summary=summary,
        )
        try:
            self.store.objects.create(manifest_key(self.id), seal(manifest))
        except PreconditionError:
            winner = self.store.manifest(self.id)
            if winner.blobs != self._blobs:
                self.discard()
            return winner
        return manifest

    def discard(self) -> None:
        for blob in self._blobs.values():
            self.store.objects.delete(blob_key(self.id, blob))
