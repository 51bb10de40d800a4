"""The inner loss, which trains the agent, and the outer loss, which judges that training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from sparring.learner.state import Tree
from sparring.learner.trainer import Metrics
from sparring.methods.metagradient.agent import CriticName, MetaAgent
from sparring.methods.metagradient.batches import Trajectories
from sparring.methods.metagradient.hyper import Hyper, fixed
from sparring.methods.metagradient.settings import MetaGradientRecipe
from sparring.methods.onpolicy.advantages import advantages, next_values
from sparring.networks.normalizer import standardise


class CriticEstimate(NamedTuple):
    """Both are differentiable in the discount and λ."""

    advantage: jax.Array  # [T, N], constant in the parameters
    value_loss: jax.Array  # [], from the λ-return


class Losses:
    def __init__(self, recipe: MetaGradientRecipe, agent: MetaAgent) -> None:
        self._recipe, self._agent = recipe, agent
        self._outer = fixed(recipe.meta.outer)

    def inner(self, params: Tree, batch: Trajectories, hyper: Hyper) -> tuple[jax.Array, Metrics]:
        estimate = self.estimate("critic", params, batch, hyper.discount, hyper)
        normalise = self._recipe.algorithm.normalize_advantages
        loss, metrics = self._actor_loss(params, batch, hyper.discount, hyper, estimate, normalise)
        loss += hyper.value_weight * estimate.value_loss
        metrics["value_loss"] = estimate.value_loss
        if "outer_critic" in params:
            outer = self.estimate("outer_critic", params, batch, hyper.discount, self._outer)
            loss += stop_gradient(hyper.value_weight) * outer.value_loss
            metrics["outer_value_loss"] = outer.value_loss
        return loss, metrics

    def outer(self, params: Tree, batch: Trajectories, discount: Any) -> tuple[jax.Array, Metrics]:
        """`discount` is the inner one, for the networks that are conditioned on it."""
        hyper, normalise = self._outer, self._recipe.meta.outer.normalize_advantages
        # The inner critic undervalues what lies beyond its own horizon. That is the bias.
        critic: CriticName = "outer_critic" if self._recipe.has_outer_critic else "critic"
        estimate = self.estimate(critic, params, batch, discount, hyper)
        loss, metrics = self._actor_loss(params, batch, discount, hyper, estimate, normalise)
        if hyper.value_weight:  # Else the meta-gradient need not pass through the critic at all.
            own = self.estimate("critic", params, batch, discount, hyper)
            loss += hyper.value_weight * own.value_loss
        return loss, {"outer_advantage": metrics["advantage"]}

    def estimate(
        self, critic: CriticName, params: Tree, batch: Trajectories, discount: Any, hyper: Hyper
    ) -> CriticEstimate:
        def constant_value(observation: jax.Array) -> jax.Array:
            return self._agent.value(critic, stop_gradient(params), observation, discount)

        values = self._agent.value(critic, params, batch.observation, discount)
        constant = stop_gradient(values)
        at_time_limits = jax.lax.cond(
            batch.truncated.any(),
            lambda: constant_value(batch.final_observation),
            lambda: jnp.zeros_like(constant),
        )
        last = constant_value(batch.final_observation[-1])
        advantage = advantages(
            batch.reward,
            constant,
            next_values(constant, last, at_time_limits, batch.truncated),
            batch.terminated,
            batch.truncated,
            hyper.discount,
            hyper.gae_lambda,
        )
        return CriticEstimate(advantage, jnp.mean((advantage + constant - values) ** 2))

    def _actor_loss(
        self,
        params: Tree,
        batch: Trajectories,
        discount: Any,
        hyper: Hyper,
        estimate: CriticEstimate,
        normalise: bool,
    ) -> tuple[jax.Array, Metrics]:
        policy = self._agent.policy(params, batch.observation, discount)
        advantage = standardise(estimate.advantage, 1e-5) if normalise else estimate.advantage
        policy_loss = -jnp.mean(advantage * policy.log_prob(batch.action))
        entropy = policy.entropy().mean()
        return hyper.policy_weight * policy_loss - hyper.entropy_weight * entropy, {
            "policy_loss": policy_loss,
            "entropy": entropy,
            # Before normalisation, which would hide a bias in the mean without curing it.
            "advantage": estimate.advantage.mean(),
        }
