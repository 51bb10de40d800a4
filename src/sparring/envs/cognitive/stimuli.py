"""The vectors that a task shows, which stay the same over a whole line."""

from dataclasses import dataclass

import numpy as np

from sparring.common.errors import InputError
from sparring.common.seeds import Seed


@dataclass(frozen=True)
class Stimuli:
    """The stimuli of training or of testing, as `TaskSettings` describes them."""

    kind: str
    size: int
    embeddings: str | None
    sampled: bool
    own: bool
    """Whether testing has other classes than training."""
    seed: Seed
    testing: bool

    def draw(self, count: int, held_out: int = 1) -> np.ndarray:
        """[count, drawings, dimensions]. The last `held_out` sampled drawings are for testing."""
        generator, which = self.seed.child("stimuli").numpy(), int(self.own and self.testing)
        if self.kind == "uniform":
            return np.asarray(generator.uniform(-1, 1, (2, count, 1, self.size))[which], np.float32)
        if self.kind == "one-hot":
            # There are no other one-hot vectors, so the test's own are the same in other roles.
            return np.roll(np.eye(count, dtype=np.float32), which, axis=0)[:, None]

        table = _read(str(self.embeddings), count * (1 + self.own), 1 + held_out * self.sampled)
        chosen = table[generator.permutation(len(table))[count * which :][:count]]
        if not self.sampled:
            return chosen[:, :1]
        return chosen[:, -held_out:] if self.testing else chosen[:, :-held_out]


def _read(path: str, classes: int, drawings: int) -> np.ndarray:
    blame = f"env.embeddings: {path}"
    try:
        table = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"{blame} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(
            f"{blame} is not one whole array of numbers ({error}). Write it with numpy.save."
        ) from error
    if table.ndim != 3 or table.dtype.kind not in "fiu" or not table.shape[2]:
        raise InputError(
            f"{blame} holds {table.dtype}{list(table.shape)}. "
            "It must hold numbers [classes, drawings, dimensions]."
        )
    if table.shape[0] < classes or table.shape[1] < drawings:
        raise InputError(
            f"{blame} has {table.shape[0]} classes of {table.shape[1]} drawings, but this task "
            f"needs at least {classes} of {drawings}."
        )
    values = np.array(table, np.float32)
    if len(bad := np.argwhere(~(np.isfinite(values).all(-1) & values.any(-1)))):
        raise InputError(
            f"{blame}: drawing {bad[0, 1]} of class {bad[0, 0]} is not finite, or is all zeros, "
            "which means padding. Remove or mend it."
        )
    return values
