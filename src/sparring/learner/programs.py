"""Traced programs, kept beside JAX's compilation cache, which spares compiling but not tracing.

Every step is a new process, and tracing a tree search takes it longer than loading the result.
A program is kept as StableHLO, under a hash of all that it was traced from.
"""

import hashlib
import uuid
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from sparring.reporting import events

Arrays = tuple[jax.Array, ...]

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "flax", "mctx", "numpy")
_SETTINGS = (
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_enable_x64",
    "jax_threefry_partitionable",
    "jax_use_shardy_partitioner",
)
_DIGEST_BYTES = 32


def kept(description: str, function: Callable[..., Arrays]) -> Callable[..., Arrays]:
    """`function`, for use under `jax.jit`, traced once for all processes that share a cache.

    It may run Sparring's own code alone, and `description` must settle all that it closes over.
    """

    def call(*arguments: Any) -> Arrays:
        root = jax.config.values["jax_compilation_cache_dir"]
        # Beside an accelerator, a program may be meant for either kind of device.
        if not root or "://" in root or jax.default_backend() != "cpu":
            return function(*arguments)
        leaves, tree = jax.tree.flatten(arguments)
        inputs = [description, str(tree), *(jax.typeof(leaf) for leaf in leaves)]
        settings = [getattr(jax.config, name) for name in _SETTINGS]
        devices = jax.local_device_count()
        name = hashlib.sha256(repr([_code(), settings, devices, inputs]).encode()).hexdigest()
        path = Path(root, f"traced-{name}")
        if (program := _read(path)) is None:
            flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
            shapes = (jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
            program = bytes(jax.export.export(flat)(*shapes).serialize())
            _write(path, program)
        # Also when it is new, so that the first step and the later ones compile the same program.
        results: Arrays = jax.export.deserialize(bytearray(program)).call(*leaves)
        return results

    return call


@cache
def _code() -> str:
    digest = hashlib.sha256(repr([metadata.version(name) for name in _LIBRARIES]).encode())
    for file in sorted(_PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _read(path: Path) -> bytes | None:
    """None if it is not there, or not whole."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    program = data[_DIGEST_BYTES:]
    return program if hashlib.sha256(program).digest() == data[:_DIGEST_BYTES] else None


def _write(path: Path, program: bytes) -> None:
    partial = path.with_name(f"partial-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(program).digest() + program)
        partial.replace(path)
    except OSError as error:
        events.warn(f"A traced program could not be kept in {path.parent}: {error.strerror}.")
