"""A JAX profile of a few updates, for TensorBoard's profiler or Perfetto."""

import tempfile
from pathlib import Path

import jax

from sparring.learner.state import Tree

_UPDATES = 5


class Profiler:
    def __init__(self, first: int, steps: int) -> None:
        self._start = min(first + 2, steps - 1)  # The first updates compile.
        self._folder = tempfile.TemporaryDirectory(prefix="sparring-profile-")
        self._tracing = False

    def before(self, step: int, state: Tree) -> None:
        if step == self._start:
            jax.profiler.start_trace(self._folder.name)
            self._tracing = True
        elif step == self._start + _UPDATES:
            jax.block_until_ready(state)
            self._stop()

    def finish(self) -> dict[str, bytes]:
        """The profile's files, by path."""
        self._stop()
        with self._folder as folder:
            files = (path for path in Path(folder).rglob("*") if path.is_file())
            return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}

    def _stop(self) -> None:
        if self._tracing:
            jax.profiler.stop_trace()
            self._tracing = False
