"""From a URI to its objects. A cloud's library is imported only when its bucket is opened."""

import re
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from sparring.common.errors import InputError, missing_extra
from sparring.store.objects.base import Objects
from sparring.store.objects.folder import Folder

_BUCKET = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
_FORMS = "Use a folder, file:///FOLDER, gs://BUCKET/PREFIX or s3://BUCKET/PREFIX."


def is_bucket(uri: str) -> bool:
    return uri.startswith(("gs://", "s3://"))


def open_objects(uri: str, sleep: Callable[[float], None] = time.sleep) -> Objects:
    """The objects under a folder or a bucket's prefix. Opening creates and contacts nothing."""
    if not is_bucket(uri):
        return Folder(_folder_path(uri))
    scheme, _, place = uri.partition("://")
    bucket, *folders = place.rstrip("/").split("/")
    if not re.fullmatch(_BUCKET, bucket) or {"", ".", ".."} & set(folders):
        raise InputError(f"{uri!r} does not name a bucket and a prefix in it. {_FORMS}")
    if scheme == "gs":
        from sparring.store.objects.gcs import Gcs

        return Gcs(scheme, bucket, "/".join(folders), sleep)
    if find_spec("boto3") is None:
        raise missing_extra("Opening s3://", "s3")
    from sparring.store.objects.s3 import S3

    return S3(scheme, bucket, "/".join(folders), sleep)


def _folder_path(uri: str) -> Path:
    if local := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", uri, re.DOTALL):
        uri = unquote(local[1])
    elif not uri or re.match(r"[A-Za-z][A-Za-z0-9+.-]*://|(gs|s3):", uri):
        raise InputError(f"{uri!r} is not a place that Sparring can open. {_FORMS}")
    try:
        return Path(uri).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{uri!r} is not a usable path: {error}. {_FORMS}") from error
