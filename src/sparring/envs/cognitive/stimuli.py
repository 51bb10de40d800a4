"""The vectors that a task shows, which stay the same over a whole line."""

import numpy as np

from sparring.envs.cognitive.settings import TaskSettings
from sparring.errors import InputError
from sparring.seeds import Seed


def draw_stimuli(
    settings: TaskSettings, count: int, seed: Seed, testing: bool, held_out: int = 1
) -> np.ndarray:
    """[count, drawings, dimensions]. Training never sees the last `held_out` sampled drawings."""
    own = settings.test_stimuli == "own"
    generator = seed.child("stimuli").numpy()
    if settings.stimuli == "uniform":
        both = generator.uniform(-1, 1, (2, count, 1, settings.size))
        return np.asarray(both[int(own and testing)], np.float32)
    if settings.stimuli == "one-hot":
        # There are no other one-hot vectors, so the test's own are the same in other roles.
        return np.roll(np.eye(count, dtype=np.float32), int(own and testing), axis=0)[:, None]

    sampled = settings.drawings == "sampled"
    table = _read(str(settings.embeddings), count * (1 + own), held_out + 1 if sampled else 1)
    start = count * (own and testing)
    chosen = table[generator.permutation(len(table))[start : start + count]]
    if not sampled:
        return chosen[:, :1]
    return chosen[:, -held_out:] if testing else chosen[:, :-held_out]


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
