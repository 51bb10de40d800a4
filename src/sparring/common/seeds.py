"""Randomness by name: every key derives from (seed, generation, stage, shard, step)."""

import hashlib
import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jax
    import numpy as np


class Seed:
    """A path of names and numbers. Equal paths draw equal numbers, others independent ones."""

    def __init__(self, *path: int | str) -> None:
        """`Seed(0, "train", 3)` always draws the same numbers."""
        self.path = path

    def __repr__(self) -> str:
        return f"Seed{self.path!r}"

    def child(self, *path: int | str) -> "Seed":
        """An independent seed, whose path is this one's followed by `path`."""
        return Seed(*self.path, *path)

    def integer(self) -> int:
        """31 bits, which every library accepts as a seed."""
        return int.from_bytes(self._digest()[:4], "little") >> 1

    def numpy(self) -> "np.random.Generator":
        """A NumPy generator that starts from this seed."""
        import numpy as np

        return np.random.default_rng(int.from_bytes(self._digest()[:16], "little"))

    def words(self) -> "np.ndarray":
        """A JAX key's two words, which cost nothing to pass to a compiled function."""
        import numpy as np

        return np.frombuffer(self._digest()[:8], "<u4")

    def key(self) -> "jax.Array":
        """A JAX random key that depends on this seed alone."""
        import jax

        return jax.random.wrap_key_data(jax.numpy.asarray(self.words()), impl="threefry2x32")

    def _digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self.path).encode()).digest()
