"""Keeps XLA from computing a value again in each kernel that reads it.

On a CPU it does so with any chain of cheap operations, however long, and it ignores barriers. But
it never fuses across a branch.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def once(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, whose arguments and results are written to memory."""
    traced = jax.jit(function)

    def never(*given: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, traced.eval_shape(*given))

    def in_a_branch(*given: Any) -> Any:
        return jax.lax.cond(jax.lax.optimization_barrier(jnp.bool(True)), traced, never, *given)

    return jax.lax.platform_dependent(*arguments, cpu=in_a_branch, default=traced)
