"""Actor, critic and outer critic as functions of their parameters."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from sparring.envs.base import Environment
from sparring.envs.discounting_chain.environment import DiscountingChain
from sparring.envs.spaces import Discrete
from sparring.learner.state import Tree
from sparring.methods.metagradient.network import ConvMlp
from sparring.methods.metagradient.settings import MetaGradientRecipe
from sparring.networks.distributions import Categorical
from sparring.networks.per_device import per_device

CriticName = Literal["critic", "outer_critic"]


class MetaAgent:
    """Observations are [B, ...] or [T, B, ...].

    `discount` is always the inner one, also in the outer loss: a network that is conditioned on
    it has been trained at no other.
    """

    def __init__(self, recipe: MetaGradientRecipe, env: Environment, dtype: Any) -> None:
        assert isinstance(env.actions, Discrete)
        self._recipe, self._env = recipe, env
        model = recipe.model
        sizes = {"actor": (env.actions.count, model.actor.hidden, model.actor.discount_embedding)}
        if not model.critic.exact:
            sizes["critic"] = (1, model.critic.hidden, model.critic.discount_embedding)
            if recipe.has_outer_critic:
                sizes["outer_critic"] = (1, model.critic.hidden, 0)
        self._networks = {
            name: ConvMlp(outputs, model.channels, tuple(hidden), embedding, dtype)
            for name, (outputs, hidden, embedding) in sizes.items()
        }

    def initial_params(self, key: jax.Array) -> Tree:
        shape = self._env.observation
        observation = jnp.zeros((1, *shape.shape), shape.dtype)
        return {
            name: network.init(jax.random.fold_in(key, index), observation, 0.0)["params"]
            for index, (name, network) in enumerate(self._networks.items())
        }

    def published(self, params: Tree, discount: Any) -> Tree:
        """`State.params`, which must hold all that the policy needs."""
        if not self._recipe.model.actor.discount_embedding:
            return params
        return params | {"discount": jnp.asarray(discount, float)}

    def trainable(self, published: Tree) -> Tree:
        return {name: published[name] for name in self._networks}

    def policy(self, params: Tree, observation: jax.Array, discount: Any) -> Categorical:
        return Categorical(self._apply("actor", params, observation, discount))

    def value(
        self, name: CriticName, params: Tree, observation: jax.Array, discount: Any
    ) -> jax.Array:
        if name in self._networks:
            return self._apply(name, params, observation, discount)[..., 0]
        chain = DiscountingChain()  # The only task for which a recipe may ask for exact values.
        start = self.policy(params, chain.first_observation()[None], discount)
        own = discount if name == "critic" else self._recipe.meta.outer.discount
        value = chain.exact_value(observation, jax.nn.softmax(start.logits[0]), own)
        # It stands in for a trained critic, which a change of discount does not reach at once.
        return stop_gradient(value * self._recipe.rollout.reward_scale)

    def _apply(self, name: str, params: Tree, observation: jax.Array, discount: Any) -> jax.Array:
        def network(weights: Tree, rows: jax.Array) -> Any:
            return self._networks[name].apply({"params": weights}, rows, discount)

        apply = partial(per_device, network, params[name])
        shape = self._env.observation.shape
        if observation.ndim == len(shape) + 1:
            return jnp.asarray(apply(observation))
        # With environments as the outer axis, each device's rows stay on that device.
        steps, count = observation.shape[:2]
        output = apply(observation.swapaxes(0, 1).reshape(count * steps, *shape))
        return jnp.reshape(output, (count, steps, -1)).swapaxes(0, 1)
