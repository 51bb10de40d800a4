"""Compiled functions that outlive a step, for the next generation or trial in the same process.

JAX's cache on disk saves compiling, but a function is still traced, lowered and loaded before each
use. For a small agent, that takes longer than training it.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax

Program = Hashable
"""A key that is equal only for functions that compute the same. With None, nothing is shared."""


def shared_jit(function: Callable[..., Any], program: Program, **options: Any) -> Any:
    """`jax.jit`, unless a function of this name has been compiled for the same `program`."""
    compiled = jax.jit(function, **options)
    if program is None:
        return compiled
    return _kept(program).setdefault(function.__qualname__, compiled)


@lru_cache(maxsize=32)
def _kept(program: Program) -> dict[str, Any]:
    return {}
