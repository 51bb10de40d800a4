"""The one architecture of actor, critic and outer critic, which share no weights."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

Layer = tuple[jax.Array, jax.Array]
"""A kernel [2, 2, inputs, channels] and a bias [channels]."""

_MOST_UNROLLED_CELLS = 64


def convolve(image: jax.Array, first: Layer, second: Layer) -> jax.Array:
    """Two 2×2 convolutions of [B, H, W, C], with strides 2 and 1, "same" padding and ReLU."""
    for (kernel, bias), stride in ((first, 2), (second, 1)):
        image = jax.lax.conv_general_dilated(
            image, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        image = nn.relu(image + bias)
    return image.reshape(image.shape[0], -1)


def convolve_by_cell(image: jax.Array, first: Layer, second: Layer) -> jax.Array:
    """`convolve` as small matrix products, which a CPU runs and differentiates faster."""
    rows, height, width, _ = image.shape
    image = jnp.pad(image, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    kernel, bias = first
    kernel = kernel.reshape(-1, len(bias))
    cells = {
        (y // 2, x // 2): nn.relu(image[:, y : y + 2, x : x + 2].reshape(rows, -1) @ kernel + bias)
        for y, x in product(range(0, height, 2), range(0, width, 2))
    }
    kernel, bias = second

    def output(y: int, x: int) -> jax.Array:
        taps = [(i, j) for i, j in product((0, 1), (0, 1)) if (y + i, x + j) in cells]
        return nn.relu(sum((cells[y + i, x + j] @ kernel[i, j] for i, j in taps), bias))

    return jnp.concatenate([output(y, x) for y, x in cells], axis=-1)


class ConvMlp(nn.Module):
    """Two convolutions if observations are images, then an MLP."""

    outputs: int
    channels: int
    hidden: Sequence[int]
    discount_embedding: int
    dtype: Any

    @nn.compact
    def __call__(
        self,
        observation: jax.Array,  # [B, H, W, C] or [B, ...]
        discount: jax.Array,  # []
    ) -> jax.Array:  # [B, outputs]
        rows = observation.shape[0]
        features = observation.astype(self.dtype)
        if observation.ndim == 4:
            _, height, width, depth = observation.shape
            unroll = jax.default_backend() == "cpu" and height * width <= _MOST_UNROLLED_CELLS
            features = (convolve_by_cell if unroll else convolve)(
                features / 255 if observation.dtype == jnp.uint8 else features,
                self._layer("convolution_0", depth),
                self._layer("convolution_1", self.channels),
            )
        features = features.reshape(rows, -1)
        if self.discount_embedding:
            given = jnp.full((rows, 1), jax.lax.stop_gradient(discount))
            embedding = nn.Dense(self.discount_embedding, dtype=self.dtype, name="discount")(given)
            features = jnp.concatenate([features, embedding], axis=-1)
        for index, units in enumerate(self.hidden):
            features = nn.relu(nn.Dense(units, dtype=self.dtype, name=f"hidden_{index}")(features))
        # Straight from the observation, usual weights would start far from the uniform policy.
        scale = 1.0 if self.hidden else 1e-4
        start = nn.initializers.variance_scaling(scale, "fan_in", "truncated_normal")
        layer = nn.Dense(self.outputs, dtype=self.dtype, kernel_init=start, name="output")
        return layer(features).astype(jnp.promote_types(self.dtype, jnp.float32))

    def _layer(self, name: str, inputs: int) -> Layer:
        shape = (2, 2, inputs, self.channels)
        kernel = self.param(f"{name}_kernel", nn.initializers.lecun_normal(), shape, jnp.float32)
        bias = self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:], jnp.float32)
        return kernel.astype(self.dtype), bias.astype(self.dtype)
