"""What the Go networks are made of: input planes and a residual trunk."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.envs.go import rules
from sparring.envs.go.rules import Boards


def planes(boards: Boards) -> jax.Array:  # [B, N, N, 9]
    """The position as the player to move sees it."""
    mine = boards.chains * boards.to_play[:, None]
    by_point = [
        mine > 0,
        mine < 0,
        (mine > 0) & boards.atari,
        (mine < 0) & boards.atari,
        (mine == 0) & ~rules.legal(boards)[:, :-1],
        jnp.arange(boards.points) == boards.last[:, None],
    ]
    komi_for_me = -boards.to_play * boards.komi / (2 * boards.size)
    # The plane of ones shows where the padding, and so the edge, is.
    by_board = [boards.passes > 0, jnp.clip(komi_for_me, -4, 4), jnp.ones_like(boards.komi)]
    stack = [*by_point, *(jnp.broadcast_to(value[:, None], mine.shape) for value in by_board)]
    stacked = jnp.stack([plane.astype(jnp.float32) for plane in stack], axis=-1)
    return stacked.reshape(-1, boards.size, boards.size, len(stack))


def playing_dtype(precision: str) -> Any:
    if precision != "auto":
        return jnp.dtype(precision)
    if jax.default_backend() != "cpu":
        return jnp.dtype("bfloat16")
    cpuinfo = Path("/proc/cpuinfo")
    native = cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    return jnp.dtype("bfloat16" if native else "float32")


def pool(x: jax.Array) -> jax.Array:  # [B, N, N, C] -> [B, 2C]
    x = x.astype(jnp.float32)
    return jnp.concatenate([x.mean(axis=(1, 2)), x.max(axis=(1, 2))], axis=-1)


class Conv(nn.Module):
    """A 3×3 convolution that multiplies in `dtype` and answers in float32."""

    channels: int
    dtype: Any
    by_rows: bool
    scale: float = 2.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        start = nn.initializers.variance_scaling(self.scale, "fan_in", "normal")
        kernel = self.param("kernel", start, (3, 3, x.shape[-1], self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        if self.by_rows:
            return _convolve_by_rows(x, kernel) + bias
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout) + bias


def _convolve_by_rows(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One matrix product and three shifted rows.

    On a CPU, XLA uses the bfloat16 instructions for products but not for convolutions. The gradient
    of this form is slower, so training does not use it.
    """
    batch, size, _, inputs = x.shape
    outputs = kernel.shape[-1]
    wide = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    taps = jnp.concatenate([wide[:, :, i : i + size] for i in range(3)], axis=-1)
    matrix = kernel.transpose(1, 2, 0, 3).reshape(3 * inputs, 3 * outputs)
    rows = jnp.dot(taps.reshape(-1, 3 * inputs), matrix, preferred_element_type=jnp.float32)
    rows = rows.reshape(batch, size, size, 3, outputs)
    rows = jnp.pad(rows, ((0, 0), (1, 1), (0, 0), (0, 0), (0, 0)))
    return rows[:, :size, :, 0] + rows[:, 1:-1, :, 1] + rows[:, 2:, :, 2]


class Trunk(nn.Module):
    """Residual blocks that start as the identity.

    So no batch norm is needed, and a position's output does not depend on its batch: gradients add
    up exactly over devices and accumulation steps.
    """

    channels: int
    blocks: int
    dtype: Any
    by_rows: bool

    @nn.compact
    def __call__(self, boards: Boards) -> jax.Array:  # [B, N, N, C]
        def conv(name: str, scale: float) -> Conv:
            return Conv(self.channels, self.dtype, self.by_rows, scale, name=name)

        x = nn.relu(conv("stem", 2.0)(planes(boards))).astype(self.dtype)
        for block in range(self.blocks):
            inner = conv(f"block{block}_a", 2.0 / self.blocks)(x)
            if block % 3 == 1:
                # Who is ahead, and whether there is a ko, are facts about the whole board.
                pooled = nn.Dense(self.channels, use_bias=False, name=f"block{block}_pool")(pool(x))
                inner += pooled[:, None, None] / 4
            x = nn.relu(x + conv(f"block{block}_b", 0.0)(nn.relu(inner))).astype(self.dtype)
        return x
