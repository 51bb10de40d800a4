"""One of several hosts that train together: `python -m sparring.loop.worker STORE LINE N RUN`."""

import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import yaml
from jax.experimental.multihost_utils import process_allgather

from sparring.common.errors import TerminatedError
from sparring.common.redaction import protect
from sparring.common.user_cache import compilation_cache
from sparring.learner import devices
from sparring.loop.allowance import metered
from sparring.loop.generation import Generation
from sparring.loop.run import RunRecord, on_cluster
from sparring.loop.stages.train import train_here
from sparring.recipe.schema import Recipe
from sparring.runtime import compiled_programs
from sparring.runtime.hosts.worker import joined
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line
from sparring.store.store import Store


def main(store: str, line: str, generation: str, run_id: str) -> None:
    work = Generation(Line(Store.open(store), line), int(generation), run_id)
    protect(work.recipe.to_json())
    devices.configure(work.recipe, 1 if on_cluster() else work.recipe.train.hosts)
    with joined(work.recipe, work.line, run_id) as abandoned:
        devices.require_promised("train")
        run = RunRecord.find(work.store, run_id)
        tonight = stored_recipe(store, run.recipe) if run else work.recipe
        with metered(store, run_id, tonight, "train", 0), _compiled_before(work.line, tonight):
            train_here(work, abandoned, jax.process_index() == 0)


@contextmanager
def _compiled_before(line: Line, recipe: Recipe) -> Iterator[None]:
    """Every worker reads the stored cache. JAX writes it in process 0 alone."""
    most = recipe.cluster.compilation_cache_mb * 10**6
    if not (most and on_cluster()) or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        yield
        return
    folder, stopped = Path(tempfile.mkdtemp(prefix="sparring-")), None
    for name, value in compilation_cache(folder).items():
        jax.config.update(name.lower(), yaml.safe_load(value))
    key = compiled_programs.key_of(line.name, "workers")
    with compiled_programs.shared(line.store.objects, key, folder, most):
        # Hosts tune their kernels together, so one that compiled alone would wait for ever.
        entries = sorted(folder.iterdir())
        digest = np.uint32(zlib.crc32(" ".join(path.name for path in entries).encode()))
        if (process_allgather(digest) != digest).any():
            for path in entries:
                path.unlink()
        try:
            yield
        except TerminatedError as error:  # What was compiled serves the restart too.
            stopped = error
    if stopped:
        raise stopped


if __name__ == "__main__":
    main(*sys.argv[1:])
