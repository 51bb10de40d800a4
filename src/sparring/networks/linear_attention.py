"""The recurrences of GaLiTe and AGaLiTe (Pramanik et al. 2024, arXiv:2310.15719).

Pure functions without parameters. N counts heads, H a head's values and F its key features.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.networks.sequence import forget

_FIRST_COUNT = 2


class Projections(NamedTuple):
    """What each input turns into. A gate that is a scalar has 1 on its last axis."""

    query: jax.Array  # [T, B, N, F]
    key: jax.Array  # [T, B, N, F]
    value: jax.Array  # [T, B, N, H]
    key_gate: jax.Array  # [T, B, N, F], γ: how much of the key is written
    value_gate: jax.Array  # [T, B, N, H], β
    key_fade: jax.Array  # [T, B, N, F], how much is forgotten: γ, unless it is damped
    value_fade: jax.Array  # [T, B, N, H]


class Matrix(NamedTuple):
    """GaLiTe's memory."""

    matrix: jax.Array  # [B, N, H, F], C
    normaliser: jax.Array  # [B, N, F], s


class Traces(NamedTuple):
    """AGaLiTe's memory."""

    values: jax.Array  # [B, N, r, H], ṽ
    keys: jax.Array  # [B, N, r, F], k̃
    normaliser: jax.Array  # [B, N, F], s


def outer(left: jax.Array, right: jax.Array) -> jax.Array:
    return left[..., :, None] * right[..., None, :]


def galite(
    memory: Matrix, inputs: Projections, first: jax.Array, rule: str
) -> tuple[Matrix, jax.Array]:
    """The last memory and each step's Cq / (s·q). `rule` is `paper`, `reference` or `delta`."""

    # Recomputing a step in the backward pass leaves one matrix a step to be stored.
    @jax.checkpoint
    def step(memory: Matrix, now: tuple[Projections, jax.Array]) -> tuple[Matrix, jax.Array]:
        x, fresh = now
        matrix, normaliser = (forget(fresh, part) for part in memory)
        key, value = x.key_gate * x.key, x.value
        if rule == "delta":
            key = x.value_gate * key
            value = value - (matrix * x.key[..., None, :]).sum(-1)
            kept = (1 - x.key_fade)[..., None]
        else:
            value = x.value_gate * value
            paper = rule == "paper"
            kept = (
                outer(1 - x.value_fade, 1 - x.key_fade)
                if paper
                else 1 - outer(x.value_fade, x.key_fade)
            )
        matrix = kept * matrix + outer(value, key)
        normaliser = (1 - x.key_fade) * normaliser + key
        weight = (normaliser * x.query).sum(-1, keepdims=True)
        return Matrix(matrix, normaliser), (matrix * x.query[..., None, :]).sum(-1) / (
            weight + 1e-10
        )

    return jax.lax.scan(step, memory, (inputs, first))


def period(frequencies: int) -> int:
    """After this many steps, all of AGaLiTe's cosines repeat."""
    return 2 * (frequencies - 1)


def agalite(
    memory: Traces,
    x: Projections,
    first: jax.Array,  # [T, B]
    earlier: jax.Array,  # [T, B], inputs of the episode before each one, modulo `period` or not
) -> tuple[Traces, jax.Array]:
    """The last memory and each step's Σᵢ ṽᵢ(k̃ᵢ·q) / (2r s·q)."""
    count = memory.keys.shape[-2]
    # An integer index into a table keeps the phase exact however long an episode is.
    table = np.cos(np.arange(period(count))[:, None] * np.linspace(-np.pi, np.pi, count))
    cosines = jnp.asarray(table, x.key.dtype)[(earlier + _FIRST_COUNT) % period(count)]
    cosines = cosines[:, :, None]  # [T, B, 1, r]
    key, value = x.key_gate * x.key, x.value_gate * x.value
    key_kept, value_kept = forget(first, 1 - x.key_fade), forget(first, 1 - x.value_fade)
    traces = Traces(
        values=recurrence(value_kept[..., None, :], outer(cosines, value), memory.values),
        keys=recurrence(key_kept[..., None, :], outer(cosines, key), memory.keys),
        normaliser=recurrence(key_kept, key, memory.normaliser),
    )
    # As sums of products, these take a CPU three to five times as long.
    matches = jnp.einsum("...rf,...f->...r", traces.keys, x.query)
    weight = jnp.einsum("...f,...f->...", traces.normaliser, x.query)[..., None]
    outputs = jnp.einsum("...rh,...r->...h", traces.values, matches) / (2 * count * weight + 1e-5)
    return Traces(*(trace[-1] for trace in traces)), outputs


def recurrence(kept: jax.Array, added: jax.Array, start: jax.Array) -> jax.Array:
    """Every hₜ = keptₜ hₜ₋₁ + addedₜ along the first axis."""
    if added.shape[0] == 1:
        return kept * start + added
    # The parallel form does twice the work, which pays only where there are cores to spare.
    return jax.lax.platform_dependent(kept, added, start, cpu=in_turn, default=in_parallel)


def in_turn(kept: jax.Array, added: jax.Array, start: jax.Array) -> jax.Array:
    def step(state: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        state = now[0] * state + now[1]
        return state, state

    return jax.lax.scan(step, start, (kept, added))[1]


def in_parallel(kept: jax.Array, added: jax.Array, start: jax.Array) -> jax.Array:
    """Solved as a linear system, whose gradient is the same recurrence backwards in time."""

    def backwards(_: object, added: jax.Array) -> jax.Array:
        return _by_doubling(_earlier(kept[::-1], 1), added[::-1])[::-1]

    states: jax.Array = jax.lax.custom_linear_solve(
        lambda states: states - kept * _earlier(states, 1),
        added.astype(start.dtype).at[0].add(kept[0] * start),
        lambda _, added: _by_doubling(kept, added),
        backwards,
    )
    return states


def _by_doubling(kept: jax.Array, added: jax.Array) -> jax.Array:
    """Each turn doubles the steps that a sum reaches back (Hillis and Steele 1986).

    All turns have one shape. In `lax.associative_scan` each has its own, and compiling that for a
    GPU takes minutes.
    """

    def double(turn: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        kept, added = now
        return kept * _earlier(kept, 1 << turn), kept * _earlier(added, 1 << turn) + added

    turns = (len(added) - 1).bit_length()
    return jnp.asarray(jax.lax.fori_loop(0, turns, double, (kept, added))[1])


def _earlier(values: jax.Array, steps: int | jax.Array) -> jax.Array:
    """The values of so many steps before, with zeros before the first."""
    padded = jnp.concatenate([jnp.zeros_like(values), values])
    return jax.lax.dynamic_slice_in_dim(padded, len(values) - steps, len(values))
