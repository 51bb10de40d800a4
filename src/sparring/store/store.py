"""A store: manifests and their blobs, on top of plain objects."""

import os
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeVar

from sparring.common import pulse
from sparring.common.errors import CorruptError
from sparring.common.redaction import redact_all
from sparring.store.objects import MissingError, Objects, PreconditionError
from sparring.store.objects.streams import SMALL_BYTES, Hashing
from sparring.store.objects.uris import is_bucket, open_objects
from sparring.store.records.checksummed_json import D, seal, sha256, unseal
from sparring.store.records.manifests import Blob, Manifest, Provenance, timestamp

LINES = "lines/"
RUNS = "runs/"
DAMAGED = "damaged/"
_PARALLEL_READS = 16

T = TypeVar("T")


class DamagedError(CorruptError):
    """The object `key` is altered or missing, and `sparring repair` deals with it."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def choose_store(given: str | None, recipes: str | None = None) -> str:
    """The store to use: the one given, else $SPARRING_STORE, else the recipe's, else ./store."""
    return given or os.environ.get("SPARRING_STORE") or recipes or "store"


def manifest_key(manifest_id: str) -> str:
    return f"{LINES}{manifest_id}.json"


def blob_key(manifest_id: str, blob: Blob) -> str:
    return f"{LINES}{manifest_id}/{blob.path}"


def _damaged_key(key: str, digest: str) -> str:
    return f"{DAMAGED}{key.removeprefix(LINES)}.{digest[:8]}"


class Store:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.passed_over: dict[str, str] = {}
        """The damage that readers went on without, by key. Whoever opened the store reports it."""

    @classmethod
    def open(cls, uri: str) -> "Store":
        """Opens a folder, `gs://` or `s3://` prefix. Nothing is created before the first write."""
        return cls(open_objects(uri))

    @property
    def uri(self) -> str:
        return self.objects.uri

    def line_names(self) -> list[str]:
        return list(self.objects.folders(LINES))

    def damage(self, key: str, what: str) -> DamagedError:
        advice = "Run again."
        if key.startswith(LINES):
            advice = f"Restore it from a backup, or run: sparring repair {key.split('/')[1]}"
        return DamagedError(f"{self.objects.location(key)} {what}. {advice}", key)

    @contextmanager
    def skip_damaged(self) -> Iterator[None]:
        """A block that damage ends early, for work that can do without it."""
        try:
            yield
        except DamagedError as error:
            self.passed_over[error.key] = str(error)

    def set_aside(self, key: str) -> None:
        """Moves an object, if it is there, to where nothing reads or deletes it."""
        with suppress(MissingError), SpooledTemporaryFile(SMALL_BYTES) as file:
            self.objects.read_into(key, hashed := Hashing(file))
            file.seek(0)
            self.objects.upload(_damaged_key(key, hashed.sha256), file, hashed.tell())
            self.objects.delete(key)

    def set_aside_under(self, prefix: str) -> None:
        """Manifests go before their blobs, so that none ever names a missing one."""
        keys = [info.key for info in self.objects.list(LINES + prefix)]
        for key in sorted(keys, key=lambda key: key.count("/")):
            self.set_aside(key)

    def keep_damaged(self, key: str, data: bytes) -> None:
        self.objects.put(_damaged_key(key, sha256(data)), data)

    def load(
        self, key: str, kind: type[D], parse: Callable[[bytes, type[D], str], D] = unseal
    ) -> tuple[D, str]:
        """A document and its version. Raises `MissingError` or `DamagedError`."""
        (data, version), location = self.objects.read(key), self.objects.location(key)
        try:
            return parse(data, kind, location), version
        except CorruptError as error:
            raise self.damage(key, str(error).removeprefix(location).strip(" .")) from error

    def load_sound(self, key: str, kind: type[D]) -> D | None:
        with self.skip_damaged(), suppress(MissingError):
            return self.load(key, kind)[0]
        return None

    def has(self, manifest_id: str) -> bool:
        """Whether the manifest is there, whole or not."""
        with suppress(MissingError):
            self.objects.read(manifest_key(manifest_id))
            return True
        return False

    def find(self, manifest_id: str) -> Manifest | None:
        """The manifest, or None if that work has not happened."""
        key = manifest_key(manifest_id)
        try:
            manifest, _ = self.load(key, Manifest)
        except MissingError:
            return None
        if manifest.id != manifest_id:
            raise CorruptError(
                f"{self.objects.location(key)} holds the manifest of {manifest.id}. A line cannot "
                "be renamed by moving its files: move them back, and fork it with start_from."
            )
        return manifest

    def manifest(self, manifest_id: str) -> Manifest:
        """A manifest that must exist, because another stored object names it."""
        if (manifest := self.find(manifest_id)) is None:
            raise self.damage(manifest_key(manifest_id), "is missing")
        return manifest

    def find_undamaged(self, manifest_id: str) -> Manifest | None:
        """Like `find`, but a damaged manifest is passed over."""
        with self.skip_damaged():
            return self.find(manifest_id)
        return None

    def manifests(self, ids: Sequence[str]) -> list[Manifest]:
        return self.each(self.manifest, ids)

    def sound(self, ids: Sequence[str]) -> list[Manifest]:
        """Those of these manifests that can be read."""
        return [manifest for manifest in self.each(self.find_undamaged, ids) if manifest]

    def each(self, read: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Many reads, in order; from a bucket, side by side."""
        if not is_bucket(self.uri):
            return [read(item) for item in items]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(read, items))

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
        try:
            data, _ = self.objects.read(key)
        except MissingError as error:
            raise self.damage(key, "is missing, or was pruned") from error
        if sha256(data) != blob.sha256:
            raise self.damage(key, "does not match its checksum")
        pulse.beat()
        return data

    def read_into(self, manifest_id: str, blob: Blob, file: IO[bytes] | None) -> None:
        """Like `read_blob`, for any size. Without a file, the blob is only checked."""
        key, hashed = blob_key(manifest_id, blob), Hashing(file)
        try:
            self.objects.read_into(key, hashed)
        except MissingError as error:
            raise self.damage(key, "is missing, or was pruned") from error
        if hashed.sha256 != blob.sha256:
            raise self.damage(key, "does not match its checksum")

    def check(self, manifest: Manifest, without: Collection[str] = ()) -> None:
        """Raises unless the manifest's blobs, other than these, match their checksums."""
        for name in sorted(manifest.blobs.keys() - without):
            self.read_into(manifest.id, manifest.blobs[name], None)

    def measure(self, key: str) -> tuple[int, str]:
        """The size and SHA-256 of an object of any size. Raises `MissingError`."""
        self.objects.read_into(key, hashed := Hashing())
        return hashed.tell(), hashed.sha256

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

    def write(self, name: str, data: bytes) -> Blob:
        """Stores the bytes as a blob of this name, which the manifest will list."""
        blob = Blob(path=f"{self._prefix}/{name}", size=len(data), sha256=sha256(data))
        self.store.objects.put(blob_key(self.id, blob), data)
        self._blobs[name] = blob
        pulse.beat()
        return blob

    def write_from(self, name: str, file: IO[bytes]) -> Blob:
        """Like `write`, for the whole of a seekable file of any size."""
        size, hashed = file.seek(0, os.SEEK_END), Hashing(file)
        if size <= SMALL_BYTES:
            return self.write(name, file.read())
        path = f"{self._prefix}/{name}"
        self.store.objects.upload(f"{LINES}{self.id}/{path}", hashed, size)
        self._blobs[name] = Blob(path=path, size=hashed.tell(), sha256=hashed.sha256)
        return self._blobs[name]

    def copy(self, manifest: Manifest, name: str) -> Blob:
        """Takes over another manifest's blob of any size, under the same name."""
        with SpooledTemporaryFile(SMALL_BYTES) as file:
            self.store.read_into(manifest.id, manifest.blobs[name], file)
            return self.write_from(name, file)

    def draft(
        self,
        provenance: Provenance,
        stage: str,
        generation: int | None,
        inputs: Iterable[str],
        summary: dict[str, Any],
    ) -> Manifest:
        """The manifest that `commit` would publish, through which the blobs can be read before."""
        return Manifest(
            **provenance.model_dump(),
            id=self.id,
            stage=stage,
            generation=generation,
            created=timestamp(),
            seconds=round(time.monotonic() - self._started, 3),
            inputs=list(dict.fromkeys(inputs)),
            blobs=self._blobs,
            summary=redact_all(summary),
        )

    def commit(
        self,
        provenance: Provenance,
        stage: str,
        generation: int | None,
        inputs: Iterable[str],
        summary: dict[str, Any],
    ) -> Manifest:
        """Publishes the work. If another attempt was first, returns that one's manifest instead."""
        manifest = self.draft(provenance, stage, generation, inputs, summary)
        try:
            self.store.objects.create(manifest_key(self.id), seal(manifest))
        except PreconditionError:
            winner = self.store.manifest(self.id)
            if winner.blobs != self._blobs:
                self.discard()
            return winner
        return manifest

    def discard(self) -> None:
        """Deletes the blobs that this attempt has written."""
        for blob in self._blobs.values():
            self.store.objects.delete(blob_key(self.id, blob))
