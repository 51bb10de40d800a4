"""Distributions over actions. Leading axes are batch axes; all are trees of arrays.

`sample(key)` is `perturbed(noise(key))`. `noise` reads shapes alone, so a loop can draw it ahead.
"""

import math
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sparring.envs.spaces import ActionSpace, Continuous, Discrete, Mixed
from sparring.networks.cpu.dense import dense

_NEVER = -1e9
_KNEE, _LARGEST_POWER, _LEAST_SPREAD = 8.0, 40.0, 0.05
_NEARLY_ONE, _NODES = 1 - 2**-24, 9


class Categorical(NamedTuple):
    """A distribution over the actions of a `Discrete` space."""

    logits: jax.Array
    """The log-probabilities [..., A], up to a constant."""

    def sample(self, key: jax.Array) -> jax.Array:
        """Draws an action."""
        return self.perturbed(self.noise(key))

    def noise(self, key: jax.Array) -> Any:
        """The random numbers that `perturbed` needs, which can be drawn ahead of time."""
        return jax.random.gumbel(key, self.logits.shape, self.logits.dtype)

    def perturbed(self, noise: Any) -> jax.Array:
        """The action that this noise gives."""
        return jnp.argmax(self.logits + noise, axis=-1).astype(jnp.int32)

    def mode(self) -> jax.Array:
        """The likeliest action."""
        return jnp.argmax(self.logits, axis=-1).astype(jnp.int32)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The logarithm of each action's probability, or of its density."""
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)

    def entropy(self) -> jax.Array:
        """The entropy, in nats."""
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def kl(self, other: "Categorical") -> jax.Array:
        """The KL divergence of `other` from this distribution, KL(self ‖ other)."""
        log_probs = jax.nn.log_softmax(self.logits)
        return (jnp.exp(log_probs) * (log_probs - jax.nn.log_softmax(other.logits))).sum(-1)


class MultiCategorical(NamedTuple):
    """Independent choices, for the actions of a `MultiDiscrete` space."""

    parts: tuple[Categorical, ...]
    """A distribution for each entry of the action."""

    def sample(self, key: jax.Array) -> jax.Array:
        """Draws an action."""
        return self.perturbed(self.noise(key))

    def noise(self, key: jax.Array) -> Any:
        """The random numbers that `perturbed` needs, which can be drawn ahead of time."""
        keys = jax.random.split(key, len(self.parts))
        return [part.noise(keys[i]) for i, part in enumerate(self.parts)]

    def perturbed(self, noise: Any) -> jax.Array:
        """The action that this noise gives."""
        return jnp.stack([part.perturbed(noise[i]) for i, part in enumerate(self.parts)], axis=-1)

    def mode(self) -> jax.Array:
        """The likeliest action."""
        return jnp.stack([part.mode() for part in self.parts], axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The logarithm of each action's probability, or of its density."""
        each = [part.log_prob(action[..., i]) for i, part in enumerate(self.parts)]
        return jnp.stack(each).sum(0)

    def entropy(self) -> jax.Array:
        """The entropy, in nats."""
        return jnp.stack([part.entropy() for part in self.parts]).sum(0)


class Gaussian(NamedTuple):
    """A normal distribution with independent entries, for the actions of a `Continuous` space."""

    mean: jax.Array
    """The mean of each entry, [..., N]."""
    log_std: jax.Array
    """The logarithm of each entry's standard deviation, [..., N]."""

    def sample(self, key: jax.Array) -> jax.Array:
        """Draws an action."""
        return self.perturbed(self.noise(key))

    def noise(self, key: jax.Array) -> Any:
        """The random numbers that `perturbed` needs, which can be drawn ahead of time."""
        return jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def perturbed(self, noise: Any) -> jax.Array:
        """The action that this noise gives."""
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> jax.Array:
        """The likeliest action."""
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        """The logarithm of each action's probability, or of its density."""
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * z**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> jax.Array:
        """The entropy, in nats."""
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


class Squashed(struct.PyTreeNode):
    """A Gaussian whose entries with two bounds are pressed between them by tanh."""

    inner: Gaussian
    low: tuple[float, ...] = struct.field(pytree_node=False)
    high: tuple[float, ...] = struct.field(pytree_node=False)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.perturbed(self.noise(key))

    def noise(self, key: jax.Array) -> Any:
        return self.inner.noise(key)

    def perturbed(self, noise: Any) -> jax.Array:
        return self._pressed(self.inner.perturbed(noise))

    def mode(self) -> jax.Array:
        """The median."""
        return self._pressed(self.inner.mean)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """An action on a bound counts as the nearest one that float32 has inside it."""
        unit = self.between_ones(action)
        x = jnp.where(self._ranges()[0], jnp.arctanh(unit.clip(-_NEARLY_ONE, _NEARLY_ONE)), unit)
        return self.inner.log_prob(x) - self._log_slope(x)

    def entropy(self) -> jax.Array:
        """By Gauss–Hermite quadrature."""
        nodes, weights = np.array(np.polynomial.hermite_e.hermegauss(_NODES), "float32")
        x = self.inner.perturbed(nodes.reshape(-1, *[1] * self.inner.mean.ndim))
        weights = (weights / weights.sum()).reshape(-1, *[1] * (x.ndim - 2))
        entropy: jax.Array = self.inner.entropy() + (weights * self._log_slope(x)).sum(0)
        return entropy

    def between_ones(self, action: jax.Array) -> jax.Array:
        """The action in units that put each pair of bounds at −1 and 1."""
        bounded, middle, half = self._ranges()
        return jnp.where(bounded, ((action - middle) / half).clip(-1, 1), action)

    def _pressed(self, x: jax.Array) -> jax.Array:
        bounded, middle, half = self._ranges()
        return jnp.where(bounded, middle + half * jnp.tanh(x), x)

    def _log_slope(self, x: jax.Array) -> jax.Array:
        bounded, _, half = self._ranges()
        each = np.log(4 * half) - 2 * (x + jax.nn.softplus(-2 * x))
        return jnp.where(bounded, each, 0).sum(-1)

    def _ranges(self) -> tuple[np.ndarray, ...]:
        """Which entries have two bounds, with their middles and half their ranges."""
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        half = np.where(low < high, (high - low) / 2, 1)
        return bounded, ((low + high) / 2).astype("float32"), half.astype("float32")


class OpenEnded(struct.PyTreeNode):
    """A Gaussian whose entries without two bounds are bent, so that it can reach any size.

    An entry that keeps to one side of 0 lies at a log-normal distance from its bound. Any other is
    left as it is up to ±8, and grows exponentially from there.
    """

    inner: Gaussian | Squashed
    low: tuple[float, ...] = struct.field(pytree_node=False)
    high: tuple[float, ...] = struct.field(pytree_node=False)
    units: Any = None
    """If given, a `centre` and a `scale` [..., N] that take the place of 0 and 1."""

    def sample(self, key: jax.Array) -> jax.Array:
        return self.perturbed(self.noise(key))

    def noise(self, key: jax.Array) -> Any:
        return self.inner.noise(key)

    def perturbed(self, noise: Any) -> jax.Array:
        return self._bent(self.inner.perturbed(noise))

    def mode(self) -> jax.Array:
        """The median, which unlike the density's peak does not move with the deviation."""
        return self._bent(self.inner.mode())

    def log_prob(self, action: jax.Array) -> jax.Array:
        straight, log_slope = self.straightened(action)
        return self.inner.log_prob(straight) - log_slope.sum(-1)

    def straightened(self, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """What was bent into this action, and the logarithm of the bend's slope there."""
        free, side, bound, unit = self._kinds()
        centre, scale = self._units()
        # An action that rounds to its bound counts as the nearest one that does not.
        distance = jnp.maximum(side * (action - bound), np.spacing(abs(bound) + 1e-20) / 2)
        action, unit = (action - centre) / scale, unit * scale
        beyond = jnp.log(jnp.maximum(abs(action), _KNEE) / _KNEE)
        outer = jnp.where(free & (beyond > 0), jnp.sign(action) * _KNEE * (1 + beyond), action)
        straight = jnp.where(side != 0, 2 * jnp.log(distance / unit), outer)
        log_slope = jnp.where(side != 0, jnp.log(distance / 2), free * (beyond + jnp.log(scale)))
        return straight, log_slope

    def entropy(self) -> jax.Array:
        """Of the Gaussian, since a bonus for the bent one's would push actions outwards."""
        return self.inner.entropy()

    def units_of(self, actions: jax.Array) -> dict[str, jax.Array]:  # [B, N]
        """The `units` [N] in which such actions are bent from values around 0."""
        free, side, bound, unit = self._kinds()
        mean = actions.mean(0)
        spread = jnp.maximum(actions.std(0), _LEAST_SPREAD * abs(mean))
        scale = jnp.where(free, spread, (side * (actions - bound)).mean(0) / unit)
        return {"centre": free * mean, "scale": jnp.where(scale > 0, scale, 1)}

    def log_normal(self) -> np.ndarray:
        """[N], the entries whose distance from their bound is in proportion to exp(x / 2)."""
        flags: np.ndarray = self._kinds()[1] != 0
        return flags

    def _bent(self, x: jax.Array) -> jax.Array:
        free, side, bound, unit = self._kinds()
        power = jnp.minimum(jnp.where(side != 0, x / 2, abs(x) / _KNEE - 1), _LARGEST_POWER)
        outer = jnp.where(free & (power > 0), jnp.sign(x) * _KNEE * jnp.exp(power), x)
        centre, scale = self._units()
        distance = unit * scale * jnp.exp(power)
        return jnp.where(side != 0, bound + side * distance, centre + scale * outer)

    def _units(self) -> tuple[Any, Any]:
        return (self.units["centre"], self.units["scale"]) if self.units else (0, 1)

    def _kinds(self) -> tuple[np.ndarray, ...]:
        """Which entries are free; for the log-normal ones, their side, bound and first distance."""
        low, high = np.array([self.low, self.high], "float32")
        above, below = np.isinf(high) & (low > -1), np.isinf(low) & (high < 1)
        bound = np.where(above, low, np.where(below, high, 0))
        free = (np.isinf(low) | np.isinf(high)) & ~(above | below)
        # The distance that matters may be about 1, or about the bound's size. This is between them.
        unit = np.maximum(np.sqrt(np.maximum(abs(bound), 1)), 64 * np.spacing(abs(bound)))
        return free, above.astype("float32") - below, bound, unit


class Hybrid(NamedTuple):
    """Over `Mixed` actions."""

    chosen: MultiCategorical
    amounts: Gaussian | Squashed | OpenEnded

    def sample(self, key: jax.Array) -> jax.Array:
        return self.perturbed(self.noise(key))

    def noise(self, key: jax.Array) -> Any:
        keys = jax.random.split(key)
        return self.chosen.noise(keys[0]), self.amounts.noise(keys[1])

    def perturbed(self, noise: Any) -> jax.Array:
        parts = self.chosen.perturbed(noise[0]), self.amounts.perturbed(noise[1])
        return jnp.concatenate(parts, axis=-1)

    def mode(self) -> jax.Array:
        return jnp.concatenate([self.chosen.mode(), self.amounts.mode()], axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        chosen, amounts = jnp.split(action, [len(self.chosen.parts)], axis=-1)
        return self.chosen.log_prob(chosen) + self.amounts.log_prob(amounts)

    def entropy(self) -> jax.Array:
        return self.chosen.entropy() + self.amounts.entropy()


Distribution = Categorical | MultiCategorical | Gaussian | Squashed | OpenEnded | Hybrid


def restricted(policy: Distribution, legal: jax.Array) -> Distribution:
    """`legal` [..., A] has a flag for each logit. Not −∞, which would make the entropy NaN."""
    if isinstance(policy, Gaussian | Squashed | OpenEnded):
        return policy
    if isinstance(policy, Hybrid):
        return policy._replace(chosen=cast(MultiCategorical, restricted(policy.chosen, legal)))
    if isinstance(policy, Categorical):
        return Categorical(jnp.where(legal, policy.logits, _NEVER))
    ends = np.cumsum([part.logits.shape[-1] for part in policy.parts])
    pairs = zip(policy.parts, jnp.split(legal, ends[:-1], axis=-1), strict=True)
    return MultiCategorical(tuple(Categorical(jnp.where(m, p.logits, _NEVER)) for p, m in pairs))


class ActionHead(nn.Module):
    """A linear layer from features to a float32 distribution over a space's actions."""

    actions: ActionSpace
    dtype: Any = jnp.float32
    gain: float = 0.01
    """A small one starts the policy near uniform, whatever the features' scale."""

    @nn.compact
    def __call__(self, features: jax.Array) -> Distribution:
        def linear(size: int) -> jax.Array:
            layer = dense(size, dtype=self.dtype, kernel_init=nn.initializers.orthogonal(self.gain))
            return layer(features).astype(jnp.float32)

        def chosen(counts: tuple[int, ...]) -> MultiCategorical:
            ends = np.cumsum(counts)
            parts = jnp.split(linear(int(ends[-1])), ends[:-1], axis=-1)
            return MultiCategorical(tuple(map(Categorical, parts)))

        def amounts(space: Continuous) -> Gaussian:
            mean = linear(len(space.low))
            log_std = self.param("log_std", nn.initializers.zeros, mean.shape[-1:])
            return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))

        if isinstance(self.actions, Discrete):
            return Categorical(linear(self.actions.count))
        if isinstance(self.actions, Continuous):
            return amounts(self.actions)
        if isinstance(self.actions, Mixed):
            return Hybrid(chosen(self.actions.chosen.counts), amounts(self.actions.amounts))
        return chosen(self.actions.counts)
