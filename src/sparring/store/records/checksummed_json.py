"""JSON documents that carry their own checksum and format version."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from sparring.common.errors import CorruptError, StoreError

FORMAT = 1

# The frame is fixed text and the hash covers the bytes inside it, so no byte can change unseen.
_HEAD, _MIDDLE, _TAIL = b'{"sha256":"', b'","document":', b"}\n"
_BODY_START = len(_HEAD) + 64 + len(_MIDDLE)


class Document(BaseModel):
    """Something stored. Fields that a later release added are kept when it is rewritten."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


D = TypeVar("D", bound=Document)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seal(document: Document) -> bytes:
    fields = {**document.model_dump(), "format": FORMAT}
    return _frame(json.dumps(fields, allow_nan=False, separators=(",", ":")).encode())


def is_sealed(data: bytes) -> bool:
    return data == _frame(data[_BODY_START : -len(_TAIL)])


def unseal(data: bytes, kind: type[D], location: str) -> D:
    if not is_sealed(data):
        raise CorruptError(f"{location} does not match its checksum.")
    fields: dict[str, Any] = json.loads(data[_BODY_START : -len(_TAIL)])
    if (version := fields.pop("format")) > FORMAT:
        raise StoreError(
            f"{location} has format {version}, and this Sparring reads up to {FORMAT}. "
            "Upgrade Sparring."
        )
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise CorruptError(f"{location} is not a {kind.__name__}: {error}") from error


def _frame(body: bytes) -> bytes:
    return _HEAD + sha256(body).encode() + _MIDDLE + body + _TAIL
