"""Some servers accept a conditional write and ignore its condition. Two runs would both win."""

import uuid
from collections.abc import Callable

from sparring.common.errors import StoreError
from sparring.store.objects.base import Objects, PreconditionError


def require_conditional_writes(objects: Objects) -> None:
    """Proves that the store can be written and refuses what it must. Leaves nothing behind."""
    key = f"probes/{uuid.uuid4().hex}"
    objects.create(key, b"created")
    try:
        _require_refusal(objects, "create an object twice", lambda: objects.create(key, b"again"))
        _, version = objects.read(key)
        try:
            objects.replace(key, b"replaced", version)
        except PreconditionError as error:
            raise StoreError(
                f"The server behind {objects.uri} refuses a conditional write whose condition "
                "holds, so a line's registry could never change. Upgrade it, or use another store."
            ) from error
        _require_refusal(
            objects, "replace a stale version", lambda: objects.replace(key, b"stale", version)
        )
    finally:
        objects.delete(key)


def _require_refusal(objects: Objects, what: str, write: Callable[[], None]) -> None:
    try:
        write()
    except PreconditionError:
        return
    raise StoreError(
        f"The server behind {objects.uri} ignores conditional writes (it let Sparring {what}), so "
        "two runs could overwrite each other. Upgrade it, or use another store."
    )
