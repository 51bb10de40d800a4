"""What the networks for board games are made of: a residual trunk."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.networks.cpu import conv, fast_conv
from sparring.networks.cpu.once import once

SAMPLED = "sampled"
"""The variable collection that, where it is given, holds kernels made ready for `fast_conv`."""


def playing_dtype(precision: str) -> Any:
    if precision != "auto":
        return jnp.dtype(precision)
    return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")


@jax.custom_jvp
def _highest(x: jax.Array) -> jax.Array:  # [N, N, B, C] -> [B, C]
    return x.max(axis=(0, 1))


@_highest.defjvp
def _shared_among_ties(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Points in like surroundings tie. Rounding, which varies with the devices, must not choose."""
    (x,), (change,) = primals, tangents
    highest = _highest(x)
    tied = (x >= highest - 1e-3 * jnp.abs(highest)).astype(x.dtype)  # A CPU counts floats faster.
    return highest, (change * (tied / tied.sum(axis=(0, 1)))).sum(axis=(0, 1))


def pool(x: jax.Array) -> jax.Array:  # [N, N, B, C] -> [B, 2C]
    x = x.astype(jnp.float32)
    return jnp.concatenate([x.mean(axis=(0, 1)), _highest(x)], axis=-1)


class Conv(nn.Module):
    """A 3×3 convolution's kernel and bias."""

    inputs: int
    channels: int
    scale: float

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array]:
        start = nn.initializers.variance_scaling(self.scale, "fan_in", "normal")
        kernel = self.param("kernel", start, (3, 3, self.inputs, self.channels))
        if self.has_variable(SAMPLED, "kernel"):
            kernel = self.get_variable(SAMPLED, "kernel")
        return kernel, self.param("bias", nn.initializers.zeros, (self.channels,))


class Trunk(nn.Module):
    """Residual blocks that start as the identity.

    So no batch norm is needed, and a position's output does not depend on its batch, or on how that
    is divided over devices and accumulation steps.
    """

    channels: int
    blocks: int
    dtype: Any

    @nn.compact
    def __call__(self, planes: jax.Array) -> jax.Array:  # [N, N, B, C]
        fast = self.has_variable(SAMPLED, "stem")
        batch_axis = 2 if fast else 0

        def layer(name: str, scale: float, x: jax.Array, *added: jax.Array) -> jax.Array:
            kernel, bias = Conv(x.shape[-1], self.channels, scale, name=name)()
            if fast:
                return _activate_by_rows(fast_conv.convolve(x, kernel), bias, *added)
            # A GPU's convolution absorbs what follows it only if all is batch-first, in one type.
            x = conv.convolve(x, kernel.astype(x.dtype), (1, 1), "SAME")
            return _activate(x, bias, *added)

        x = layer("stem", 2.0, jnp.moveaxis(planes.astype(self.dtype), 2, batch_axis))
        for block in range(self.blocks):
            added = []
            if block % 3 == 1:
                # Who is ahead, and whether there is a ko, are facts about the whole board.
                dense = nn.Dense(self.channels, use_bias=False, name=f"block{block}_pool")
                pooled = dense(pool(jnp.moveaxis(x, batch_axis, 2))) / 4
                added.append(pooled if fast else pooled[:, None, None])
            inner = layer(f"block{block}_a", 2.0 / self.blocks, x, *added)
            x = layer(f"block{block}_b", 0.0, inner, x)
        return jnp.moveaxis(x, batch_axis, 2)


def _activate(x: jax.Array, *added: jax.Array) -> jax.Array:
    # A term is spread before it is rounded, so that its gradient is summed in float32.
    return nn.relu(sum((jnp.broadcast_to(term, x.shape).astype(x.dtype) for term in added), x))


@jax.custom_jvp
def _activate_by_rows(x: jax.Array, *added: jax.Array) -> jax.Array:
    """`_activate` in the shape [N, N · B · C], which is how `fast_conv` reads it.

    In any other, XLA's kernel divides to find each element, and the trunk takes 1.3 times as long.
    """

    def by_rows(term: jax.Array) -> jax.Array:
        if term.shape == x.shape:
            return term.reshape(len(x), -1)
        return jnp.broadcast_to(term, x.shape[1:]).ravel()

    rows: jax.Array = once(_activate, *map(by_rows, (x, *added)))
    return rows.reshape(x.shape)


# Gradients are quicker in the plain shape.
_activate_by_rows.defjvp(lambda primals, tangents: jax.jvp(_activate, primals, tangents))
