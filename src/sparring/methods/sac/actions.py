"""Any action space as K choices among up to C values each, and M amounts."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from sparring.envs.base import MASK, Environment, Observation
from sparring.envs.spaces import Discrete, choices, limits
from sparring.networks.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    Hybrid,
    MultiCategorical,
    OpenEnded,
    Squashed,
)

NEVER = -1e9
_NO_BOUND = 1e18
_LEAST_LOG_STD, _MOST_LOG_STD = -5.0, 1.0
_FIRST_SPREAD = 1.4
"""With this, a new policy's amounts are about uniform between their bounds."""


class Coded(NamedTuple):
    """Actions as the critics take them. A part that the space lacks is None."""

    chances: Any  # [N, K, C], one-hot for an action that was taken
    amounts: Any  # [N, M], with bounds at −1 and 1


class Proposal(NamedTuple):
    """A network's answer to observations. A part that the space lacks is None."""

    logits: Any  # [N, K, C], `NEVER` where a value is illegal
    gaussian: Any  # a `Gaussian` [N, M]


class Actions:
    def __init__(self, env: Environment) -> None:
        self.counts, self._masked = choices(env.actions), env.masked
        self._single = isinstance(env.actions, Discrete)
        self._exists = np.arange(max(self.counts, default=0)) < np.array(self.counts)[:, None]
        bounds = limits(env.actions)
        low, high = np.zeros((2, 0)) if bounds is None else bounds[:, len(self.counts) :]
        self._low = tuple(np.where(low > -_NO_BOUND, low, -np.inf).tolist())
        self._high = tuple(np.where(high < _NO_BOUND, high, np.inf).tolist())
        self.bounded = np.isfinite(self._low) & np.isfinite(self._high)
        self._bend = OpenEnded(cast(Gaussian, None), self._low, self._high)
        self.choice_shape = self._exists.shape
        self.choice_size, self.amount_size = self._exists.size, len(low)
        self.outputs = self.choice_size + 2 * self.amount_size

    def legal(self, observation: Observation) -> Any:
        """Flags that broadcast to [N, K, C]."""
        if not (self._masked and self.counts):
            return self._exists
        places = self._exists.cumsum().reshape(self._exists.shape) - 1
        return (observation[MASK] != 0)[:, places] & self._exists

    def proposal(self, outputs: jax.Array, observation: Observation) -> Proposal:  # [N, outputs]
        logits = gaussian = None
        if self.counts:
            logits = outputs[:, : self.choice_size].reshape(outputs.shape[0], *self._exists.shape)
            logits = jnp.where(self.legal(observation), logits, NEVER)
        if self.amount_size:
            mean, spread = jnp.split(outputs[:, self.choice_size :], 2, axis=1)
            share = jax.nn.sigmoid(spread + _FIRST_SPREAD)
            gaussian = Gaussian(mean, _LEAST_LOG_STD + (_MOST_LOG_STD - _LEAST_LOG_STD) * share)
        return Proposal(logits, gaussian)

    def distribution(self, proposal: Proposal, units: Any = None) -> Distribution:
        """Over the environment's own actions. `units` are from `units_of`."""
        parts = tuple(Categorical(proposal.logits[:, k, :n]) for k, n in enumerate(self.counts))
        if not self.amount_size:
            return parts[0] if self._single else MultiCategorical(parts)
        squashed = Squashed(proposal.gaussian, self._low, self._high)
        units = jax.tree.map(lambda x: jnp.broadcast_to(x, proposal.gaussian.mean.shape), units)
        bent = OpenEnded(squashed, self._low, self._high, units)
        amounts = squashed if self.bounded.all() else bent
        return Hybrid(MultiCategorical(parts), amounts) if parts else amounts

    def in_unit_bounds(self, gaussian: Gaussian) -> Squashed:
        """The distribution of `Coded.amounts`."""
        ends = np.where(self.bounded, 1, np.inf)
        return Squashed(gaussian, tuple((-ends).tolist()), tuple(ends.tolist()))

    def drawn(self, proposal: Proposal, noise: jax.Array | float) -> Coded:  # [N, M]
        """The chances of all choices, which need no draw, with one draw of the amounts."""
        logits, gaussian = proposal
        return Coded(
            jax.nn.softmax(logits) if self.counts else None,
            self.in_unit_bounds(gaussian).perturbed(noise) if self.amount_size else None,
        )

    def taken(self, action: jax.Array, units: Any = None) -> Coded:
        """Of actions [N, ...] as `distribution` gives them."""
        chosen, amounts = jnp.split(action.reshape(len(action), -1), [len(self.counts)], axis=1)
        chances = (chosen[..., None] == np.arange(self._exists.shape[1])).astype(jnp.float32)
        if self.amount_size:
            unused = Gaussian(amounts, amounts)
            amounts = OpenEnded(unused, self._low, self._high, units).straightened(amounts)[0]
            amounts = Squashed(unused, self._low, self._high).between_ones(amounts)
        return Coded(chances if self.counts else None, amounts if self.amount_size else None)

    def units_of(self, action: jax.Array) -> Any:
        """In which the amounts of these actions [N, ...] that lack a bound are coded around 0."""
        return self._bend.units_of(action[:, len(self.counts) :])

    def evenly(self, amounts: jax.Array) -> jax.Array:  # [N, M]
        """`Coded.amounts` on the scale on which a policy is compared with a controller.

        An amount with one bound is coded as a logarithm, so a few on the bound would outweigh all
        others. This scale is linear near the bound. The gradient passes unchanged, so that a
        policy which is there is still pulled away from it.
        """
        level = 2 * jax.nn.softplus(amounts / 2)
        return amounts + stop_gradient(jnp.where(self._bend.log_normal(), level - amounts, 0))
