"""Objects in S3 or a server that speaks it. An object's version is its ETag."""

import base64
import hashlib
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import IO, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from sparring.common.errors import StoreError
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
_PART_BYTES = 16 << 20
# S3 allows 10,000, and a file may grow while it is read.
_MOST_PARTS = 9000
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


def _checked(data: bytes) -> dict[str, Any]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}


class S3(Bucket):
    _bare_etags = False
    """Whether this server was seen to want If-Match without the ETag's quotes, as Ceph may."""

    def put(self, key: str, data: bytes) -> None:
        if len(data) > _MULTIPART_BYTES:
            self.upload(key, io.BytesIO(data), len(data))
        else:
            super().put(key, data)

    def upload(self, key: str, file: IO[bytes], size: int) -> None:
        """boto3's own transfer would hold many parts in memory, and start again if one failed."""
        if size <= _PART_BYTES:
            self.put(key, file.read())
            return
        target = {"Bucket": self._bucket, "Key": self._name(key)}

        def call(request: str, **fields: Any) -> Any:
            return self._retried(
                "write", key, lambda: getattr(self._client, request)(**target, **fields)
            )

        target["UploadId"] = call("create_multipart_upload")["UploadId"]
        blocks = iter(partial(file.read, max(_PART_BYTES, size // _MOST_PARTS)), b"")
        try:
            parts = [
                {"PartNumber": n, "ETag": call("upload_part", PartNumber=n, **_checked(b))["ETag"]}
                for n, b in enumerate(blocks, 1)
            ]
            try:
                call("complete_multipart_upload", MultipartUpload={"Parts": parts})
            except MissingError:  # The upload is gone if an unanswered try has completed it.
                if self._writes(key)[0] is None:
                    raise
        except BaseException:
            with suppress(exceptions.BotoCoreError, exceptions.ClientError):  # It only tidies up.
                self._client.abort_multipart_upload(**target)
            raise

    def _connect(self) -> Any:
        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        try:
            return _client(os.getpid(), CONNECT_SECONDS, READ_SECONDS, variables)
        except ValueError as error:
            raise StoreError(f"Cannot open {self.uri}: {error}. {_LOG_IN}") from error

    def _get(self, name: str, file: IO[bytes]) -> str:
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
        request = {"Bucket": self._bucket, "Key": name, "Metadata": metadata, **_checked(data)}
        put = partial(self._client.put_object, **request)
        if not version:
            put(**({} if version is None else {"IfNoneMatch": "*"}))
            return
        bare = version.strip('"')
        try:
            put(IfMatch=bare if self._bare_etags else version)
        except exceptions.ClientError as error:
            refused = error.response["ResponseMetadata"]["HTTPStatusCode"] == 412
            if not refused or self._bare_etags or self._head(name)[0] != version:
                raise
            # The server has refused the very version that it holds.
            put(IfMatch=bare)
            self._bare_etags = True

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
