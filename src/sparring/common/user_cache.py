"""The folder for what may be lost at any time: compiled programs and the logs of local runs."""

import os
import tempfile
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Under `$XDG_CACHE_HOME/sparring`, or a temporary folder where that cannot be written."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    folder = root / "sparring" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix=f"sparring-{name}-"))
    return folder


def compilation_cache(folder: Path | None = None) -> dict[str, str]:
    """Variables that let steps share what JAX compiles, however small."""
    return {
        "JAX_COMPILATION_CACHE_DIR": str(folder or cache_folder("compiled")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
        # Or the folder's path would be part of each program's key, and no other pod's would match.
        "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
    }
