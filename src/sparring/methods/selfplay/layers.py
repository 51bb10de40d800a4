"""What the networks for board games are made of: a residual trunk."""

from functools import partial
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
    tied = x >= highest - 1e-3 * jnp.abs(highest)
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
        form = (_Rows if self.has_variable(SAMPLED, "stem") else _Images)(planes, self.dtype)

        def layer(name: str, scale: float, x: jax.Array, *added: jax.Array) -> jax.Array:
            inputs = planes.shape[-1] if name == "stem" else self.channels
            kernel, bias = Conv(inputs, self.channels, scale, name=name)()
            return form.activate(form.convolve(x, kernel), form.spread(bias), *added)

        x = layer("stem", 2.0, form.planes)
        for block in range(self.blocks):
            added = []
            if block % 3 == 1:
                # Who is ahead, and whether there is a ko, are facts about the whole board.
                dense = nn.Dense(self.channels, use_bias=False, name=f"block{block}_pool")
                added.append(form.spread(dense(pool(form.by_point(x))) / 4))
            inner = layer(f"block{block}_a", 2.0 / self.blocks, x, *added)
            x = layer(f"block{block}_b", 0.0, inner, x)
        return form.by_point(x)


def _activate(x: jax.Array, *added: jax.Array) -> jax.Array:
    return nn.relu(sum(added, x))


class _Images:
    """Activations as [B, N, N, C], all in one type.

    Only then does a GPU's convolution absorb the bias, the residual and the ReLU that follow it.
    """

    activate = staticmethod(_activate)

    def __init__(self, planes: jax.Array, dtype: Any) -> None:
        self.planes = jnp.moveaxis(planes.astype(dtype), 2, 0)

    def convolve(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return conv.convolve(x, kernel.astype(x.dtype), (1, 1), "SAME")

    def spread(self, term: jax.Array) -> jax.Array:  # [C] or [B, C]
        # It is rounded last, so that its gradient is summed in float32.
        shape = (*self.planes.shape[:3], term.shape[-1])
        return jnp.broadcast_to(term[..., None, None, :], shape).astype(self.planes.dtype)

    def by_point(self, x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, 0, 2)


class _Rows:
    """Activations as [N, N · B · C], which is how `fast_conv` reads them.

    In any other shape, XLA's kernels between the products divide to find each element, and compute
    earlier residuals again: the trunk then takes 1.3 times as long.
    """

    activate = staticmethod(partial(once, _activate))

    def __init__(self, planes: jax.Array, dtype: Any) -> None:
        self._shape = planes.shape[:3]
        self.planes = planes.astype(dtype).reshape(len(planes), -1)

    def convolve(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return fast_conv.convolve(self.by_point(x), kernel).reshape(len(x), -1)

    def spread(self, term: jax.Array) -> jax.Array:  # [C] or [B, C]
        return jnp.broadcast_to(term, (*self._shape[1:], term.shape[-1])).ravel()

    def by_point(self, x: jax.Array) -> jax.Array:
        return x.reshape(*self._shape, -1)
