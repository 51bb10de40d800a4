"""From observations to feature vectors."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.common.errors import InputError
from sparring.networks.cpu.conv import conv
from sparring.networks.sequence import orthogonal

_ATARI_SMALLEST = 36


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    return len(shape) == 3 and dtype == jnp.uint8


def usual_encoder(observation: Any) -> str:
    leaves = jax.tree.leaves(observation)
    sides = [min(leaf.shape[:2]) for leaf in leaves if is_image(leaf.shape, leaf.dtype)]
    return "atari" if min(sides, default=0) >= _ATARI_SMALLEST else "vector"


def check_encoder(kind: str, observation: Any) -> None:
    """Refuses an encoder that does not suit an observation, given as `jax.ShapeDtypeStruct`s."""
    leaves = jax.tree.leaves(observation)
    images = [leaf.shape for leaf in leaves if is_image(leaf.shape, leaf.dtype)]
    if kind != "vector" and not images:
        found = ", ".join(f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves)
        raise InputError(
            f"model.encoder={kind} reads uint8 images [height, width, channels], but the "
            f"environment gives {found}. Use model.encoder=vector."
        )
    for height, width, _ in images:
        if kind == "atari" and min(height, width) < _ATARI_SMALLEST:
            raise InputError(
                f"model.encoder=atari needs images of at least {_ATARI_SMALLEST} pixels a side, "
                f"but the environment's are {height}×{width}. Use impala or vector."
            )


def _flatten(rows: jax.Array) -> jax.Array:
    return rows.reshape(rows.shape[0], math.prod(rows.shape[1:]))


class Atari(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            convolution = conv(
                channels, (size, size), stride, "VALID", dtype=self.dtype, kernel_init=orthogonal
            )
            x = nn.relu(convolution(x))
        return _flatten(x)


class Impala(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (16, 32, 32):
            x = conv(channels, (3, 3), dtype=self.dtype)(x)
            x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
            for _ in range(2):
                inner = conv(channels, (3, 3), dtype=self.dtype)(nn.relu(x))
                x = x + conv(channels, (3, 3), dtype=self.dtype)(nn.relu(inner))
        return nn.relu(nn.Dense(256, dtype=self.dtype)(_flatten(nn.relu(x))))


class Encoder(nn.Module):
    """Each image goes through a network of its own; all parts are joined in their keys' order."""

    kind: str
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, observation: Any) -> jax.Array:
        """From arrays [N, ...] to features [N, D]."""
        parts = []
        for leaf in jax.tree.leaves(observation):
            x = leaf.astype(self.dtype)
            if is_image(leaf.shape[1:], leaf.dtype):
                x = x / 255
                if self.kind != "vector":
                    x = {"atari": Atari, "impala": Impala}[self.kind](self.dtype)(x)
            parts.append(_flatten(x))
        return jnp.concatenate(parts, axis=-1)
