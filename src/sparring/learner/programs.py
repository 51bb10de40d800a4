"""Compiled functions that outlive a step, for the next generation or trial in the same process.

JAX's cache on disk saves compiling, but a function is still traced, lowered and loaded before each
use. For a small agent, that takes longer than training it.
"""

import fcntl
import os
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax

from sparring.reporting import events

Program = Hashable
"""Nested tuples that are equal only for functions that compute the same. None shares nothing."""


def shared_jit(function: Callable[..., Any], program: Program, **options: Any) -> Any:
    """`jax.jit`, unless a function of this name has been compiled for the same `program`."""
    compiled = jax.jit(function, **options)
    if program is None:
        return compiled
    name = function.__qualname__
    texts = [name, *(part for part in jax.tree.leaves(program) if isinstance(part, str))]
    return _kept(program).setdefault(name, _Shared(compiled, "".join(texts)))


@lru_cache(maxsize=32)
def _kept(program: Program) -> dict[str, Any]:
    return {}


class _Shared:
    def __init__(self, compiled: Any, text: str) -> None:
        self._compiled, self._text, self._called = compiled, text, False
        self.eval_shape = compiled.eval_shape

    def __call__(self, *arguments: Any) -> Any:
        with nullcontext() if self._called else _in_turn(self._text):
            self._called = True
            return self._compiled(*arguments)


@contextmanager
def _in_turn(text: str) -> Iterator[None]:
    """One of a run's processes compiles a function, and the others then find it in JAX's cache."""
    if not (os.environ.get("JAX_COMPILATION_CACHE_DIR") and (run := os.getenv(events.VARIABLE))):
        yield
        return
    with Path(f"{run}.compiling").open("ab") as locks:
        fcntl.lockf(locks, fcntl.LOCK_EX, 1, zlib.crc32(text.encode()))
        yield
