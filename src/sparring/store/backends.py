"""From a URI to its objects. A cloud's library is imported only when its bucket is opened."""

import re
from pathlib import Path
from urllib.parse import unquote

from sparring.errors import InputError
from sparring.store.folder import Folder
from sparring.store.objects import Objects

_FORMS = "Use a folder, file:///FOLDER, gs://BUCKET/PREFIX or s3://BUCKET/PREFIX."


def is_bucket(uri: str) -> bool:
    return uri.startswith(("gs://", "s3://"))


def open_objects(uri: str) -> Objects:
    """The objects under a folder or a bucket's prefix. Opening creates and contacts nothing."""
    return Folder(_folder_path(uri))


def _folder_path(uri: str) -> Path:
    if local := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", uri, re.DOTALL):
        uri = unquote(local[1])
    elif not uri or re.match(r"[A-Za-z][A-Za-z0-9+.-]*://|(gs|s3):", uri):
        raise InputError(f"{uri!r} is not a place that Sparring can open. {_FORMS}")
    try:
        return Path(uri).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{uri!r} is not a usable path: {error}. {_FORMS}") from error
