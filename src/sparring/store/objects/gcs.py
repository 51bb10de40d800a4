"""Objects in Google Cloud Storage. An object's version is its generation."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import IO, Any

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption

from sparring.common.errors import StoreError
from sparring.store.objects.base import MissingError, ObjectInfo, PreconditionError, TransientError
from sparring.store.objects.bucket import (
    CONNECT_SECONDS,
    READ_SECONDS,
    TRANSIENT_STATUSES,
    Bucket,
    Page,
)

_ONCE: dict[str, Any] = {"retry": None, "timeout": (CONNECT_SECONDS, READ_SECONDS)}
_BYTES = "application/octet-stream"
_CHUNK_BYTES = 8 << 20
_SLOWEST_BYTES_PER_SECOND = 64 << 10
_LOG_IN = (
    "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or on a "
    "cluster use Workload Identity."
)
_INTERRUPTED = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    HTTPException,
    ConnectionError,
    auth.TransportError,
    DataCorruption,
)


def _sending(size: int) -> dict[str, Any]:
    # urllib3 sends a request's whole body under the time-out for connecting.
    seconds = min(size, _CHUNK_BYTES) / _SLOWEST_BYTES_PER_SECOND
    return _ONCE | {"timeout": tuple(limit + seconds for limit in _ONCE["timeout"])}


class Gcs(Bucket):
    def upload(self, key: str, file: IO[bytes], size: int) -> None:
        def once() -> None:
            blob = self._client.blob(self._name(key), chunk_size=_CHUNK_BYTES)
            blob.upload_from_file(file, rewind=True, content_type=_BYTES, **_sending(size))

        self._retried("write", key, once)

    def _connect(self) -> Any:
        # Objects need no project, and an emulator must not start a search for credentials.
        emulated = os.environ.get("STORAGE_EMULATOR_HOST")
        credentials = AnonymousCredentials() if emulated else None
        client = Client(project=None, credentials=credentials)
        # It only labels traces, and costs a background request after every 404, which the public
        # switch leaves on. A test in tests/store/test_buckets.py counts the requests.
        client._bucket_metadata_cache = None
        return client.bucket(self._bucket)

    def _get(self, name: str, file: IO[bytes]) -> str:
        blob = self._client.blob(name)
        blob.download_to_file(file, **_ONCE)
        return str(blob.generation)

    def _head(self, name: str) -> tuple[str, dict[str, str]]:
        blob = self._client.blob(name)
        blob.reload(**_ONCE)
        return str(blob.generation), blob.metadata or {}

    def _put(self, name: str, data: bytes, version: str | None, metadata: dict[str, str]) -> None:
        blob = self._client.blob(name, chunk_size=_CHUNK_BYTES)
        if metadata:
            blob.metadata = metadata
        generation = None if version is None else int(version or 0)
        blob.upload_from_string(data, _BYTES, if_generation_match=generation, **_sending(len(data)))

    def _delete(self, name: str) -> None:
        self._client.delete_blob(name, **_ONCE)

    def _page(self, prefix: str, delimiter: str, token: str | None) -> Page:
        listing = self._client.list_blobs(
            prefix=prefix, delimiter=delimiter or None, page_token=token, **_ONCE
        )
        page = next(listing.pages)
        objects = [
            ObjectInfo(blob.name, blob.size, str(blob.generation), blob.updated.timestamp())
            for blob in page
        ]
        return Page(objects, page.prefixes, listing.next_page_token)

    @contextmanager
    def _translated(self, what: str) -> Iterator[None]:
        try:
            yield
        except GoogleAPICallError as error:
            raise self._refusal(what, error) from error
        except requests.exceptions.SSLError as error:
            # A connection cut in mid-stream is an SSLError too.
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise TransientError(f"{what}: {error}.") from error
            raise StoreError(f"{what}: {error}. Set REQUESTS_CA_BUNDLE.") from error
        except _INTERRUPTED as error:
            raise TransientError(f"{what}: {error}.") from error
        except auth.GoogleAuthError as error:
            if error.retryable:
                raise TransientError(f"{what}: {error}.") from error
            raise StoreError(
                f"{what}: no usable Google credentials ({error}). {_LOG_IN}"
            ) from error

    def _refusal(self, what: str, error: GoogleAPICallError) -> StoreError:
        status = int(error.code or 0)
        cause = f"{what}: {status} {error.message.rstrip('.')}."
        if status == 404 and "bucket does not exist" in error.message:
            return StoreError(f"{what}: there is no bucket '{self._bucket}'. Create it first.")
        if status == 404:
            return MissingError(f"{what}: it does not exist.")
        if status == 412:
            return PreconditionError(cause)
        # 410 ends a resumable upload, which may be started again.
        if status in TRANSIENT_STATUSES or status == 410:
            return TransientError(cause)
        if status == 401:
            return StoreError(f"{cause} {_LOG_IN}")
        if status == 403:
            return StoreError(f"{cause} Give this account roles/storage.objectUser on the bucket.")
        return StoreError(cause)
