"""What the server knows of one generation, whatever runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Spec(NamedTuple):
    shape: tuple[int, ...]
    """Without the batch axis."""
    dtype: np.dtype


@dataclass(frozen=True)
class Model:
    generation: int
    platform: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    first_carry: Arrays  # [1, ...]
    """The inputs that are memory, at the start of an episode. Each is also an output."""
    run: Callable[[Arrays], Arrays]
    """For a batch of any size up to the server's limit."""
