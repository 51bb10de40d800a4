"""Compiled functions that outlive a step, for the next generation or trial in the same process.

JAX's cache on disk saves compiling, but a function is still traced, lowered and loaded before each
use. For a small agent, that takes longer than training it.
"""

import fcntl
import os
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax

from sparring.reporting import events

Program = Hashable
"""Nested tuples that are equal only for functions that compute the same. None shares nothing."""

SMALL_KERNELS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""Compiler options for a program of many small operations.

XLA's older CPU emitters compile it in as little as half the time. It mostly runs as fast, but a PPO
update in a compiled environment takes up to 1.3 times as long. JAX 0.11 has none.
"""

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
"""Compiler options that let XLA's own kernels use AVX-512, as its matrix products do anyway.

Without them, a PPO update on four CartPoles takes 1.06 times as long on an AMD EPYC that has it.
"""

_turns_taken: set[tuple[str, Program]] = set()


def shared_jit(function: Callable[..., Any], program: Program, **options: Any) -> Any:
    """`jax.jit`, unless a function of this name has been compiled for the same `program`."""
    compiled = jax.jit(function, **options)
    if program is None:
        return compiled
    return _kept(program).setdefault(function.__qualname__, compiled)


@lru_cache(maxsize=32)
def _kept(program: Program) -> dict[str, Any]:
    return {}


@contextmanager
def compiling_in_turn(name: str, program: Program) -> Iterator[None]:
    """One of a run's processes compiles the block's function, and the others find it in the cache.

    A process that has had its turn does not wait again.
    """
    run = os.getenv("JAX_COMPILATION_CACHE_DIR") and os.getenv(events.VARIABLE)
    if program is None or not run or (name, program) in _turns_taken:
        yield
        return
    _turns_taken.add((name, program))
    texts = [name, *(part for part in jax.tree.leaves(program) if isinstance(part, str))]
    with Path(f"{run}.compiling").open("ab") as locks:
        fcntl.lockf(locks, fcntl.LOCK_EX, 1, zlib.crc32("".join(texts).encode()))
        yield
