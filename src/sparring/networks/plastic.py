"""Trunk-strength memory (Ferrand et al., PLOS ONE, doi:10.1371/journal.pone.0313331).

Each neuron keeps one fast strength h, which its apical activity k and basal activity v write by a
Hebbian rule, and which k reads.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from sparring.envs.compiled import where_rows
from sparring.networks.sequence import Memory, SequenceModel, forget, orthogonal
from sparring.networks.settings import PlasticVariant

Branches = dict[str, jax.Array]
"""An array for `apical`, and one for `basal`."""


def strengthen(
    variant: PlasticVariant,
    h: jax.Array,  # [B, N], or [B, N, N] for a matrix
    k: jax.Array,  # [B, N]
    v: jax.Array,  # [B, N]
    gamma_plus: Any,  # [N]
    gamma_minus: Any,  # [N]
) -> jax.Array:
    """h′ = relu(h + γ₊(h_max − h)kv − γ₋hD)."""
    if variant.memory == "matrix":
        k, v = k[:, :, None], v[:, None, :]
    together = k + v if variant.drive == "sum" else k * v
    depression = {"reversed-oja": k**2, "oja": v**2, "hebbian": 1}[variant.rule]
    return nn.relu(h + gamma_plus * (variant.h_max - h) * together - gamma_minus * h * depression)


@jax.custom_vjp
def _with_history(h: jax.Array, weights: Branches, traces: Branches) -> jax.Array:
    """`h`, whose derivative by the weights is taken to be the traces."""
    return h


def _through_traces(traces: Branches, slope: jax.Array) -> tuple[None, Branches, None]:
    return None, {name: (slope[:, None] * trace).sum(0) for name, trace in traces.items()}, None


_with_history.defvjp(lambda h, weights, traces: (h, traces), _through_traces)


class _Branch(nn.Module):
    width: int

    @nn.compact
    def __call__(self, inputs: int) -> jax.Array:
        """The weights [inputs + 1, width], with the biases last."""
        kernel = self.param("kernel", orthogonal, (inputs, self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        return jnp.concatenate([kernel, bias[None]])


class _Layer(nn.Module):
    variant: PlasticVariant
    width: int
    dtype: Any

    @nn.compact
    def __call__(
        self, memory: Memory, now: tuple[jax.Array, jax.Array, jax.Array]
    ) -> tuple[Memory, jax.Array]:
        variant, (x, first, write) = self.variant, now
        before = jax.tree.map(lambda leaf: forget(first, leaf), memory)
        if traced := "traces" in before:
            before = stop_gradient(before)
        real = (x != 0).any(axis=-1)
        ones = jnp.ones((x.shape[0], 1), x.dtype)
        feedback = [before["output"]] if variant.recurrent else []
        inputs = {
            "apical": jnp.concatenate([x, *feedback, ones], axis=-1),
            "basal": jnp.concatenate([x, ones], axis=-1),
        }
        weights = {n: _Branch(self.width, name=n)(z.shape[-1] - 1) for n, z in inputs.items()}
        currents = {
            name: (z.astype(self.dtype) @ weights[name].astype(self.dtype)).astype(jnp.float32)
            for name, z in inputs.items()
        }
        rates = self._rate("gamma_plus"), self._rate("gamma_minus")

        def written(h: jax.Array, currents: Branches) -> jax.Array:
            k = before["key"] if variant.drive == "previous-key" else nn.relu(currents["apical"])
            v = nn.relu(currents["basal"])
            if variant.drive == "modulated":
                v *= 1 + before["output"]
            return where_rows(write & real, strengthen(variant, h, k, v, *rates), h)

        h = before["strength"]
        after: Memory = {}
        if traced:
            # The rule is elementwise, so the gradient of a sum holds each neuron's own slopes.
            kept, slopes = jax.grad(lambda *each: written(*each).sum(), (0, 1))(
                h, stop_gradient(currents)
            )
            after["traces"] = {
                name: kept[:, None] * trace
                + slopes[name][:, None] * stop_gradient(inputs[name])[:, :, None]
                for name, trace in before["traces"].items()
            }
            h = _with_history(h, weights, before["traces"])
        h = after["strength"] = written(h, currents)
        k = nn.relu(currents["apical"])
        y = jnp.einsum("bi,bij->bj", k, h) if variant.memory == "matrix" else k * h
        for name, value in (("output", y), ("key", k)):
            if name in before:
                after[name] = where_rows(real, value, before[name])
        return after, forget(~real, y)

    def _rate(self, name: str) -> jax.Array:
        """A parameter, so that a rule can schedule it, but one that no gradient reaches."""
        start = nn.initializers.constant(getattr(self.variant, name))
        profile = np.geomspace(1, 1 / self.variant.spread, self.width, dtype=np.float32)
        return stop_gradient(self.param(name, start, (self.width,), jnp.float32)) * profile


class Plastic(SequenceModel):
    """An input of zeros is padding: the memory stays, and the output is zero.

    If the memory has traces (`with_traces`), gradients use them and do not flow back in time.
    """

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        variant, width = self.settings.plastic, self.settings.width
        shapes = {"strength": (width, width) if variant.memory == "matrix" else (width,)}
        if variant.recurrent or variant.drive == "modulated":
            shapes["output"] = (width,)
        if variant.drive == "previous-key":
            shapes["key"] = (width,)
        return {
            f"layer_{layer}": {n: jnp.zeros((batch, *s), jnp.float32) for n, s in shapes.items()}
            for layer in range(self.settings.layers)
        }

    @nn.nowrap
    def with_traces(self, memory: Memory, inputs: int) -> Memory:
        """Adds zero traces ∂h/∂W [B, inputs + 1, N] for each branch of each layer."""
        traced, recurrent = {}, self.settings.plastic.recurrent
        for layer in range(self.settings.layers):
            own = memory[f"layer_{layer}"]
            batch, width = own["strength"].shape
            sizes = {"apical": inputs + width * recurrent, "basal": inputs}
            traces = {name: jnp.zeros((batch, size + 1, width)) for name, size in sizes.items()}
            traced[f"layer_{layer}"], inputs = own | {"traces": traces}, width
        return traced

    @nn.nowrap
    def without_traces(self, memory: Memory) -> Memory:
        return {
            layer: {name: array for name, array in own.items() if name != "traces"}
            for layer, own in memory.items()
        }

    @nn.compact
    def __call__(
        self,
        memory: Memory,
        inputs: jax.Array,
        first: jax.Array,
        write: jax.Array | None = None,  # [T, B], the steps that change h; by default, all
    ) -> tuple[Memory, jax.Array]:
        write = jnp.ones_like(first) if write is None else write
        scanned = nn.scan(_Layer, variable_broadcast="params", split_rngs={"params": False})
        settings, after = self.settings, {}
        for name in (f"layer_{layer}" for layer in range(settings.layers)):
            layer = scanned(settings.plastic, settings.width, self.dtype, name=name)
            after[name], inputs = layer(memory[name], (inputs, first, write))
        return after, inputs
