"""Objects in S3 or a server that speaks it. An object's version is its ETag."""

import base64
import hashlib
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO

import boto3
from botocore import exceptions
from botocore.config import Config

from sparring.errors import StoreError
from sparring.store.objects.base import MissingError, ObjectInfo, PreconditionError, TransientError
from sparring.store.objects.bucket import (
    CONNECT_SECONDS,
    READ_SECONDS,
    TRANSIENT_STATUSES,
    Bucket,
    Page,
)

# One request carries 5 GB at most.
_MULTIPART_BYTES = 2**30
_LOG_IN = (
    "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE), and AWS_ENDPOINT_URL for "
    "a server other than Amazon's."
)
_TRANSIENT_CODES = {"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "BadDigest"}
_INTERRUPTED = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.CredentialRetrievalError,
)


@lru_cache(4)
def _client(pid: int, connect: float, read: float, variables: frozenset[tuple[str, str]]) -> Any:
    """A step opens its store many times, and a new client takes a tenth of a second.

    A forked process must not share its parent's connections.
    """
    config = Config(
        connect_timeout=connect,
        read_timeout=read,
        retries={"total_max_attempts": 1},
        max_pool_connections=32,
        # Many servers do not know the newer checksums; all know Content-MD5.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", config=config)


class S3(Bucket):
    def _connect(self) -> Any:
        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        try:
            return _client(os.getpid(), CONNECT_SECONDS, READ_SECONDS, variables)
        except ValueError as error:
            raise StoreError(f"Cannot open {self.uri}: {error}. {_LOG_IN}") from error

    def _get(self, name: str, file: BinaryIO) -> str:
        answer = self._client.get_object(Bucket=self._bucket, Key=name)
        try:
            shutil.copyfileobj(answer["Body"], file)
        finally:
            answer["Body"].close()
        return str(answer["ETag"])

    def _head(self, name: str) -> tuple[str, dict[str, str]]:
        answer = self._client.head_object(Bucket=self._bucket, Key=name)
        return answer["ETag"], answer["Metadata"]

    def _put(self, name: str, data: bytes, version: str | None, metadata: dict[str, str]) -> None:
        if version is None and len(data) > _MULTIPART_BYTES:
            self._client.upload_fileobj(io.BytesIO(data), self._bucket, name)
            return
        condition = {None: {}, "": {"IfNoneMatch": "*"}}.get(version, {"IfMatch": version})
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        self._client.put_object(
            Bucket=self._bucket,
            Key=name,
            Body=data,
            ContentMD5=base64.b64encode(digest).decode(),
            Metadata=metadata,
            **condition,
        )

    def _delete(self, name: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=name)

    def _page(self, prefix: str, delimiter: str, token: str | None) -> Page:
        options = {"Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        answer = self._client.list_objects_v2(
            Bucket=self._bucket, **{name: value for name, value in options.items() if value}
        )
        objects = [
            ObjectInfo(item["Key"], item["Size"], item["ETag"], item["LastModified"].timestamp())
            for item in answer.get("Contents", [])
        ]
        prefixes = [item["Prefix"] for item in answer.get("CommonPrefixes", [])]
        return Page(objects, prefixes, answer.get("NextContinuationToken"))

    @contextmanager
    def _translated(self, what: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal(what, error.response) from error
        except _INTERRUPTED as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StoreError(f"{what}: {error}. Set AWS_CA_BUNDLE.") from error
            raise TransientError(f"{what}: {error}.") from error
        except exceptions.BotoCoreError as error:
            raise StoreError(f"{what}: {error}. {_LOG_IN}") from error

    def _refusal(self, what: str, response: dict[str, Any]) -> StoreError:
        status = response["ResponseMetadata"]["HTTPStatusCode"]
        code, message = (response["Error"].get(field) or "" for field in ("Code", "Message"))
        cause = f"{what}: {code} ({message.rstrip('.')})."
        if code == "NoSuchBucket":
            return StoreError(f"{what}: there is no bucket '{self._bucket}'. Create it first.")
        if status == 404:
            return MissingError(f"{what}: it does not exist.")
        if status == 412:
            return PreconditionError(cause)
        if status in TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
            return TransientError(cause)
        if status in (401, 403):
            return StoreError(f"{cause} {_LOG_IN} The key must get, put, delete and list objects.")
        return StoreError(cause)
