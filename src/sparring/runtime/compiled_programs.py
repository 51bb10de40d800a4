"""JAX's compilation cache, carried from pod to pod as one archive for each line and stage."""

import hashlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.common.errors import SparringError
from sparring.recipe.cluster import ACCELERATOR_VARIABLE, IMAGE_VARIABLE
from sparring.reporting import events
from sparring.store.objects import MissingError, Objects

_ENTRY = re.compile(r"[^/]+-cache")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
"""What `zipfile` raises, depending on where the damage lies."""


def key_of(line: str, stage: str) -> str:
    return f"cache/{line}/{stage}.zip"


@contextmanager
def shared(objects: Objects, key: str, folder: Path, most_bytes: int) -> Iterator[None]:
    """Fills `folder` from the archive, and stores it again if a step that ended well added to it.

    Whatever goes wrong here costs a compilation, and never the step.
    """
    loaded: list[str] = []
    try:
        with zipfile.ZipFile(io.BytesIO(objects.read(key)[0])) as archive:
            # Machine code for another processor could crash, or give other bits.
            for name in archive.namelist() if archive.comment == _machine() else []:
                if _ENTRY.fullmatch(name):
                    (folder / name).write_bytes(archive.read(name))  # Which checks its CRC.
                    loaded.append(name)
    except MissingError:
        pass
    except (SparringError, *_DAMAGE) as error:
        events.warn(f"Compiling again, since {objects.location(key)} cannot be read: {error}")
    yield
    entries = {path.name for path in folder.iterdir() if _ENTRY.fullmatch(path.name)}
    if not (added := sorted(entries.difference(loaded))):
        return
    try:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.comment = _machine()
            for name in [*added, *loaded]:  # The newest first, so that the oldest drop out.
                if name in entries and packed.tell() + (folder / name).stat().st_size <= most_bytes:
                    archive.write(folder / name, name)
        objects.put(key, packed.getvalue())
    except (SparringError, OSError) as error:
        events.warn(f"The next pod will compile again: {error}")


def _machine() -> bytes:
    cpu = Path("/proc/cpuinfo")
    features = re.search(r"(?m)^(flags|Features)\s*:.*", cpu.read_text() if cpu.exists() else "")
    parts = [features and features[0], *map(os.environ.get, (IMAGE_VARIABLE, ACCELERATOR_VARIABLE))]
    return hashlib.sha256(repr(parts).encode()).hexdigest().encode()
