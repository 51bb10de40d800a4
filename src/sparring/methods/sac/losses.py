"""The losses of the soft actor-critic's actor.

They divide the critic's advice by its own size in the batch. So neither the
temperatures nor the pull towards the data depend on the units or the offset of the rewards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from sparring.methods.sac.actions import NEVER
from sparring.networks.distributions import Categorical, Gaussian, Squashed

_RAREST = 0.05
"""A value counts as tried if the controller chose it this often, against a uniform choice."""
_NOISY = 0.02
"""From this squared error on, as a share of their targets' variance, critics count as noisy."""
_STIFFEST = 8.0
"""Without this limit, a new policy far from a precise controller would swamp all other losses."""


class Improvement(NamedTuple):
    """Scalars. Entropies are means over the rows and the entries."""

    loss: jax.Array
    entropy: jax.Array
    wanted_entropy: jax.Array


def choice_loss(
    logits: jax.Array,  # [N, K, C]
    values: jax.Array,  # [N, K, C], of each value of a choice, while the others follow the policy
    allowed: jax.Array,  # [N, K, C]
    temperature: jax.Array,
    entropy_share: jax.Array,
) -> Improvement:
    """The cross-entropy from the soft-optimal policy, which is softmax(values / temperature).

    The usual loss has the same optimum, but no gradient once the policy is sure of a wrong choice.
    """
    counts = allowed.sum(-1, keepdims=True).clip(1)
    gains = jnp.where(allowed, values - (values * allowed).sum(-1, keepdims=True) / counts, 0)
    spread = _root_mean((gains**2).sum(-1, keepdims=True) / counts)
    best = Categorical(jnp.where(allowed, gains / (spread * temperature), NEVER))
    each = -jax.nn.softmax(best.logits) * jax.nn.log_softmax(logits)
    wanted = entropy_share * jnp.log(counts).mean()
    return Improvement(each.sum((1, 2)).mean(), best.entropy().mean(), wanted)


def amount_loss(
    policy: Squashed,  # [N, M]
    drawn: jax.Array,  # [N, M], from the policy, with its gradient
    slopes: jax.Array,  # [N, M], of the value at `drawn`
    temperature: jax.Array,
    wanted_entropy: jax.Array,
) -> Improvement:
    """Has the gradient of −(value + temperature × entropy)."""
    entropy = policy.entropy().mean()
    gain = (slopes / _root_mean(slopes**2) * drawn).sum(1).mean()
    return Improvement(-gain - temperature * entropy, entropy / drawn.shape[1], wanted_entropy)


def tried(
    controller_logits: jax.Array,  # [N, K, C]
    legal: jax.Array,  # [N, K, C]
    made: jax.Array,  # [K, C], above 0 for the values that any step has taken
    cloning: jax.Array,
) -> jax.Array:
    """[N, K, C], the values that the controller chose often enough for the critics to know them.

    Nothing trains the logit of a value that was never legal, so only `made` can rule that out.
    """
    known = legal & ((made > 0) | (cloning == 0))
    known |= legal & (known.sum(-1, keepdims=True) == 0)
    chances = jax.nn.softmax(jnp.where(known, stop_gradient(controller_logits), NEVER))
    least = jnp.minimum(cloning * _RAREST / legal.sum(-1), chances.max(-1))
    return known & (chances >= least[..., None])


def straying_loss(
    mode: jax.Array,  # [N, M], the policy's greedy amounts
    controller: Gaussian,  # [N, M]
    slopes: jax.Array,  # [N, M]
    cloning: jax.Array,
    critic_error: jax.Array | float,
) -> jax.Array:
    """[N]. Added to `amount_loss`, it holds amounts about 1 / `cloning` deviations from the logs'.

    Under exact critics an amount strays in proportion to its slope, and so goes far in the rare
    states that matter most. The steepest slopes of noisy critics are often chance. Their pull grows
    with the cube of the distance instead, which keeps all states about equally near.
    """
    mean, deviation = stop_gradient((controller.mean, jnp.exp(controller.log_std)))
    weight = _root_mean((deviation * slopes) ** 2) / _root_mean(slopes**2)
    squares = ((mode - mean) / deviation) ** 2
    noisy = jnp.minimum(critic_error / _NOISY, 1) ** 2
    stiffness = stop_gradient(1 + noisy * ((cloning**2 * squares / 2).clip(max=_STIFFEST) - 1))
    return cloning * (weight * (stiffness * squares).sum(1) / 2)


def choice_guess_loss(
    logits: jax.Array,  # [N, K, C]
    chosen: jax.Array,  # [N, K, C], one-hot
    log_prob: jax.Array,  # [N], that the controller logged, or NaN
) -> jax.Array:
    """[N]. Fits the logged probability, or without one the likelihood of the logged choice."""
    guess = jnp.where(chosen > 0, jax.nn.log_softmax(logits), 0).sum((1, 2))
    logged = jnp.exp(jnp.nan_to_num(log_prob))
    return -logged * guess - (1 - logged) * jnp.log(1e-6 - jnp.expm1(guess))


def amount_guess_loss(controller: Gaussian, amounts: jax.Array) -> jax.Array:  # [N, M]
    """[N]. The likelihood, weighted so that its gradient does not grow as the fit gets closer."""
    deviation = jnp.exp(controller.log_std)
    each = ((amounts - controller.mean) / deviation) ** 2 / 2 + controller.log_std
    return (stop_gradient(deviation) * each).sum(1)


def _root_mean(squares: jax.Array) -> jax.Array:
    return jnp.sqrt(squares.mean() + 1e-20)
