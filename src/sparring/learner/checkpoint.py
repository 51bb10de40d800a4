"""Orbax checkpoints as blobs in the store.

Orbax writes to a local folder, whose files are then uploaded with checksums, so one code path
serves every kind of store. Arrays are saved whole, so they restore on any number of devices.
"""

import tempfile
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from sparring.common.errors import CorruptError, StoreError
from sparring.learner.weights import Arrays
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

_FOLDER = "state"


def _checkpointer() -> ocp.Checkpointer:
    # Each process works on its own disk, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"process{me}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def write_arrays(out: Attempt, arrays: Arrays) -> None:
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        folder = Path(scratch, _FOLDER)
        try:
            # Orbax refuses empty arrays; `weights.unflatten` makes them again.
            _checkpointer().save(folder, {name: a for name, a in arrays.items() if a.size})
        except (OSError, ValueError) as error:
            raise StoreError(
                f"A checkpoint could not be written to {folder}: {error}. "
                "If that disk is full, free some space or point TMPDIR at another."
            ) from error
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            out.write(file.relative_to(scratch).as_posix(), file.read_bytes())


def read_arrays(store: Store, manifest: Manifest) -> Arrays:
    with tempfile.TemporaryDirectory(prefix="sparring-") as scratch:
        folder = Path(scratch, _FOLDER).resolve()
        for name in manifest.blobs:
            if not name.startswith(f"{_FOLDER}/"):
                continue
            file = Path(scratch, name).resolve()
            if not file.is_relative_to(folder):
                raise CorruptError(f"{manifest.id} names a file outside its checkpoint: {name}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(store.read(manifest, name))
        arrays: Arrays = _checkpointer().restore(folder)
    return arrays
