"""The 3×3 convolution of a whole small board by the Toom-Cook method, for CPUs.

A row of N values convolved with 3 taps is a product of polynomials, which N + 2 samples determine.
So both are sampled, multiplied sample by sample, and interpolated, along both axes. On 9×9 that
takes 121 products of channel matrices instead of 729, and all of it is plain matrix multiplication.
With XLA's convolution, a search of `go-9x9` takes 1.52 times as long.

Interpolation magnifies rounding, the more the longer the row: to about 5e-5 of the result on 9×9
in float32. So larger boards, and accelerators, whose products have fewer bits, do not use it.
"""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

LARGEST_BOARD = 9


def sample_kernel(kernel: jax.Array, rows: int, columns: int | None = None) -> jax.Array:
    """[3, 3, I, O] -> [rows + 2, columns + 2, I, O]"""
    return _along_both_axes(_matrices(rows)[1], _matrices(columns or rows)[1], kernel)


def convolve(x: jax.Array, sampled_kernel: jax.Array) -> jax.Array:
    """[rows, columns, B, I] -> [rows, columns, B, O], padded with zeros."""
    down, across = map(_matrices, x.shape[:2])
    products = _mix_channels(_along_both_axes(down[0], across[0], x), sampled_kernel)
    return _along_both_axes(down[2], across[2], products)


@jax.custom_vjp
def _mix_channels(samples: jax.Array, kernel: jax.Array) -> jax.Array:
    return samples @ kernel


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As in `dense`, the samples are transposed as a copy, which saves a sixth of an update."""
    samples, kernel = saved
    return grad @ kernel.mT, jax.lax.optimization_barrier(samples.mT) @ grad


_mix_channels.defvjp(lambda *given: (_mix_channels(*given), given), _backward)


def _along_both_axes(first: np.ndarray, second: np.ndarray, x: jax.Array) -> jax.Array:
    # Written, and its gradient too, so that XLA has nothing to transpose.
    linear = jax.custom_vjp(partial(_multiply, first, second))
    linear.defvjp(
        lambda x: (linear(x), None), lambda _, grad: (_multiply(first.T, second.T, grad),)
    )
    result: jax.Array = linear(x)
    return result


def _multiply(first: np.ndarray, second: np.ndarray, x: jax.Array) -> jax.Array:
    rows = jnp.tensordot(first, x, axes=1)
    each = jnp.broadcast_to(second, (len(first), *second.shape))
    return jax.lax.dot_general(each, rows, (((2,), (1,)), ((0,), (0,))))


@cache
def _matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """To sample a row, to sample the taps, and to interpolate all but the overhanging ends."""
    # Homogeneous polynomials at even angles are far better conditioned than 0, ±1, ±2, ...
    angles = np.pi * np.arange(size + 2)[:, None] / (size + 2)

    def powers(count: int) -> np.ndarray:
        exponents = np.arange(count)
        return np.sin(angles) ** exponents * np.cos(angles) ** exponents[::-1]

    matrices = powers(size), powers(3)[:, ::-1], np.linalg.inv(powers(size + 2))[1:-1]
    # In place of each zero is noise that depends on the BLAS, and would change a run's bits.
    sample, taps, interpolate = (np.where(abs(m) < 1e-9, 0, m).astype(np.float32) for m in matrices)
    return sample, taps, interpolate
