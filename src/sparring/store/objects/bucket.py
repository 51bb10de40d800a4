"""What `gs://` and `s3://` share: prefixes, pages, retries, and writes whose answer is lost."""

import io
import itertools
import logging
import threading
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from sparring.common.errors import StoreError
from sparring.common.retry import retrying
from sparring.store.objects.base import (
    MissingError,
    ObjectInfo,
    Objects,
    PreconditionError,
    TransientError,
    check_key,
)

CONNECT_SECONDS, READ_SECONDS = 10, 60
TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})

# With every second request failing, one call in a million is given up.
_ATTEMPTS, _QUIET_ATTEMPTS = 20, 5
_LONGEST_PAUSE, _PATIENCE_SECONDS = 2, 600
# Each conditional write adds its id to this metadata field. S3 allows 2 kB of metadata.
_WRITES, _WRITES_KEPT = "sparring-writes", 100

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Page:
    objects: Sequence[ObjectInfo]
    prefixes: Sequence[str]
    next_token: str | None


class Bucket(Objects):
    """The only layer that retries. A subclass makes single requests, by an object's whole name."""

    def __init__(
        self, scheme: str, bucket: str, prefix: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self.uri = f"{scheme}://{bucket}/{prefix}".rstrip("/")
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        self._sleep = sleep
        self._connecting = threading.Lock()
        self._connected: Any = None

    def read(self, key: str) -> tuple[bytes, str]:
        def once() -> tuple[bytes, str]:
            buffer = io.BytesIO()
            version = self._get(self._name(key), buffer)
            return buffer.getvalue(), version

        return self._retried("read", key, once)

    def read_into(self, key: str, file: IO[bytes]) -> None:
        def once() -> None:
            file.seek(0)
            file.truncate()
            self._get(self._name(key), file)

        self._retried("read", key, once)

    def create(self, key: str, data: bytes) -> None:
        self._write_once(key, data, "", [])

    def replace(self, key: str, data: bytes, version: str) -> None:
        # MinIO accepts the replacement of a missing key. Versions are left for the server to
        # compare, so that `require_conditional_writes` sees whether it does.
        current, writes = self._writes(key)
        if current is None:
            raise PreconditionError(f"{self.location(key)} was deleted since it was read.")
        self._write_once(key, data, version, writes)

    def put(self, key: str, data: bytes) -> None:
        self._retried("write", key, lambda: self._put(self._name(key), data, None, {}))

    def delete(self, key: str) -> None:
        try:
            self._retried("delete", key, lambda: self._delete(self._name(key)))
        except MissingError:
            return

    def _write_once(self, key: str, data: bytes, version: str, earlier: Sequence[str]) -> None:
        """A repeated write can be refused because its own first try arrived, unanswered.

        Equal bytes would not prove that, and another writer may have come since. The ids do.
        """
        write = uuid.uuid4().hex[:12]
        metadata = {_WRITES: ",".join([*earlier, write][-_WRITES_KEPT:])}
        tries = 0

        def once() -> None:
            nonlocal tries
            tries += 1
            self._put(self._name(key), data, version, metadata)

        try:
            self._retried("write", key, once)
        except (PreconditionError, MissingError) as error:
            writes = self._writes(key)[1] if tries > 1 else []
            if write in writes:
                return
            if len(writes) == _WRITES_KEPT and not set(writes) & set(earlier):
                raise StoreError(
                    f"The answer to a write of {self.location(key)} was lost, and it has changed "
                    "too often since to tell whether the write arrived. Check before repeating it."
                ) from error
            raise PreconditionError(f"Another writer of {self.location(key)} was first.") from error

    def _writes(self, key: str) -> tuple[str | None, Sequence[str]]:
        """The object's version and the ids of its latest writes."""
        try:
            version, metadata = self._retried("read", key, lambda: self._head(self._name(key)))
        except MissingError:
            return None, []
        writes = {name.lower(): value for name, value in metadata.items()}.get(_WRITES)
        return version, writes.split(",") if writes else []

    def list(self, prefix: str = "") -> Iterator[ObjectInfo]:
        # SeaweedFS lists folder by folder, which puts `a/z` before `a-1/z`.
        return iter(sorted(self._objects(prefix), key=lambda info: info.key))

    def _objects(self, prefix: str) -> Iterator[ObjectInfo]:
        for page in self._pages(prefix, delimiter=""):
            for info in page.objects:
                if not info.key.endswith("/"):  # Web consoles make such markers for folders.
                    key = info.key.removeprefix(self._prefix)
                    yield ObjectInfo(key, info.size, info.version, info.modified)

    def folders(self, prefix: str = "") -> Iterator[str]:
        found = {name for page in self._pages(prefix, delimiter="/") for name in page.prefixes}
        names = sorted(name[len(self._prefix + prefix) : -1] for name in found)
        # SeaweedFS keeps a folder after its last object has gone.
        return (name for name in names if any(self._objects(f"{prefix}{name}/")))

    def _pages(self, prefix: str, delimiter: str) -> Iterator[Page]:
        token: str | None = None

        def once() -> Page:
            return self._page(self._prefix + prefix, delimiter, token)

        while True:
            page = self._retried("list", prefix, once)
            yield page
            if not (token := page.next_token):
                return

    def _retried(self, verb: str, key: str, request: Callable[[], T]) -> T:
        failures = itertools.count(1)

        def once() -> T:
            with self._translated(f"Cannot {verb} {self.location(key)}"):
                return request()

        def warn(error: BaseException) -> None:
            if next(failures) > _QUIET_ATTEMPTS:
                log.warning("%s Trying again.", error)

        policy = retrying(
            lambda error: isinstance(error, TransientError),
            attempts=_ATTEMPTS,
            seconds=_PATIENCE_SECONDS,
            first_pause=0.05,
            longest_pause=_LONGEST_PAUSE,
            on_retry=warn,
        )
        try:
            return policy.copy(sleep=self._sleep)(once)
        except TransientError as error:
            raise StoreError(
                f"{error} It failed {next(failures)} times in a row. Check the network and the "
                "server, then run the command again."
            ) from error

    def _name(self, key: str) -> str:
        return self._prefix + check_key(key)

    @property
    def _client(self) -> Any:
        """Made at the first request, since finding credentials may take the network."""
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    @abstractmethod
    def upload(self, key: str, file: IO[bytes], size: int) -> None: ...

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _translated(self, what: str) -> AbstractContextManager[None]:
        """Turns the library's exceptions into a `StoreError` whose message starts with `what`."""

    @abstractmethod
    def _get(self, name: str, file: IO[bytes]) -> str:
        """Copies the object into the file and returns its version."""

    @abstractmethod
    def _head(self, name: str) -> tuple[str, dict[str, str]]:
        """The object's version and metadata."""

    @abstractmethod
    def _put(self, name: str, data: bytes, version: str | None, metadata: dict[str, str]) -> None:
        """Writes over `version`: over nothing if it is empty, over anything if it is None."""

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    @abstractmethod
    def _page(self, prefix: str, delimiter: str, token: str | None) -> Page: ...
