"""The gated Transformer-XL (Parisotto et al. 2020), with one window for acting and learning."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sparring.networks.sequence import Memory, SequenceModel
from sparring.networks.settings import Model
from sparring.networks.transformer import Block, Norm, earlier_steps


def sinusoids(distances: np.ndarray, width: int) -> np.ndarray:
    angles = distances[:, None] * 10_000.0 ** -(np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)[:, :width]


def _skew(by_offset: jax.Array) -> jax.Array:
    """Moves entry [..., t, m] to [..., t, t + m], by padding: a gather's gradient is slow."""
    *batch, steps, offsets = by_offset.shape
    slots = steps + offsets - 1
    padded = jnp.pad(by_offset, [(0, 0)] * (by_offset.ndim - 1) + [(0, steps)])
    flat = padded.reshape(*batch, steps * (slots + 1))
    return flat[..., : steps * slots].reshape(*batch, steps, slots)


class WindowAttention(nn.Module):
    settings: Model
    dtype: Any

    @nn.compact
    def __call__(
        self,
        cache: jax.Array,  # [B, M, D], the layer's last inputs, oldest first
        visible: jax.Array,  # [B, T, M + T]
        biases: jax.Array,  # [2, heads, head_size], u and w
        inputs: jax.Array,  # [T, B, D]
        norm: Norm,
    ) -> tuple[jax.Array, jax.Array]:
        width, window, size = self.settings.width, self.settings.window, self.settings.head_size
        initializer = nn.initializers.lecun_normal(in_axis=0, out_axis=(1, 2))
        shape = (width, self.settings.heads, size)
        to_query, to_key, to_value, to_position = (
            self.param(name, initializer, shape).astype(self.dtype)
            for name in ("query", "key", "value", "position")
        )
        u, w = biases.astype(self.dtype)
        slots = jnp.concatenate([jax.lax.stop_gradient(cache), inputs.swapaxes(0, 1)], axis=1)
        context = norm(slots).astype(self.dtype)
        queries = jnp.einsum("tbd,dnh->btnh", inputs, to_query)
        # With three operands, einsum spares a single step from projecting the whole cache.
        content = jnp.einsum("btnh,dnh,bsd->bnts", queries + u, to_key, context)
        positions = sinusoids(np.arange(window, -1, -1), width).astype(self.dtype)
        relative = _skew(jnp.einsum("btnh,dnh,md->bntm", queries + w, to_position, positions))
        scores = (content + relative).astype(jnp.float32) / size**0.5
        weights = nn.softmax(jnp.where(visible[:, None], scores, -jnp.inf)).astype(self.dtype)
        heads = jnp.einsum("bnts,bsd,dnh->tbnh", weights, context, to_value)
        return slots[:, -window:].astype(cache.dtype), heads


class GTrXL(SequenceModel):
    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        shape = (batch, self.settings.window, self.settings.width)
        caches = tuple(jnp.zeros(shape, jnp.float32) for _ in range(self.settings.layers))
        return {"filled": jnp.zeros(batch, jnp.int32), "layers": caches}

    @nn.compact
    def __call__(
        self, memory: Memory, inputs: jax.Array, first: jax.Array
    ) -> tuple[Memory, jax.Array]:
        settings, steps = self.settings, first.shape[0]
        window = settings.window
        reach = jnp.minimum(earlier_steps(memory["filled"], first), window)  # [T, B]
        distance = window + np.arange(steps)[:, None] - np.arange(window + steps)
        visible = (reach.T[..., None] >= distance) & (distance >= 0)
        biases = self.param(
            "biases", nn.initializers.zeros, (2, settings.heads, settings.head_size)
        )
        x = nn.relu(nn.Dense(settings.width, dtype=self.dtype, name="embedding")(inputs))
        caches = []
        for layer, cache in enumerate(memory["layers"]):
            attention = WindowAttention(settings, self.dtype, name=f"attention_{layer}")
            block = Block(
                settings, nn.linear.default_kernel_init, self.dtype, name=f"block_{layer}"
            )
            cache, x = block(x, partial(attention, cache, visible, biases))
            caches.append(cache)
        return {"filled": jnp.minimum(reach[-1] + 1, window), "layers": tuple(caches)}, x
