"""Objects in a folder or a bucket, with conditional writes."""

from sparring.store.objects.base import (
    MissingError,
    ObjectInfo,
    Objects,
    PreconditionError,
    TransientError,
    check_key,
)

__all__ = [
    "MissingError",
    "ObjectInfo",
    "Objects",
    "PreconditionError",
    "TransientError",
    "check_key",
]
