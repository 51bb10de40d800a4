"""A dense layer whose weight gradient is quick on a CPU.

XLA gives a product with a transposed left side to a kernel that is five times slower than its best.
So the inputs are transposed first, as a copy. With `nn.Dense`, a PPO update on 64 CartPoles takes
1.53 times as long. A head with few outputs transposes their gradients instead, which for 2,048 rows
of 64 inputs and two outputs takes 16 µs in place of 108.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax


@jax.custom_vjp
def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    rows, grads = x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1])
    if jax.default_backend() != "cpu":
        return grad @ kernel.T, rows.T @ grads
    apart = jax.lax.optimization_barrier
    if 4 * grad.shape[-1] <= x.shape[-1]:
        return grad @ kernel.T, apart(apart(grads.T) @ rows).T
    return grad @ kernel.T, apart(rows.T) @ grads


product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)


def _dot_general(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return product(x, kernel)


dense = partial(nn.Dense, dot_general=_dot_general)
