"""An actor and two critics, which share the features of an observation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.base import Environment, Observation
from sparring.learner.state import Tree
from sparring.learner.weights import leaf_name
from sparring.methods.sac.actions import Actions, Coded, Proposal
from sparring.methods.sac.layers import apply_layers, initial_layers, projected
from sparring.methods.sac.settings import SacRecipe
from sparring.networks.encoders import Encoder, check_encoder, is_image, usual_encoder
from sparring.networks.moments import Moments, standardised
from sparring.networks.units import Units

_PAIR_TERMS = 16
_AMOUNT_GAIN = 2.0
"""Amounts between −1 and 1 then vary about as much as standardised measurements."""


class Networks:
    """Pure functions of weights with the entries `actor`, `critics` and, for images, `encoder`."""

    def __init__(self, recipe: SacRecipe, env: Environment) -> None:
        self.actions, self._env, self._model = Actions(env), env, recipe.model
        self._dtype, self._units = jnp.dtype(recipe.train.precision), Units.of(env, 2)
        kind: str = recipe.model.encoder
        kind = usual_encoder(env.observation) if kind == "auto" else kind
        check_encoder(kind, env.observation)
        self._encoder = Encoder(kind, self._dtype)
        self._pair_terms = _PAIR_TERMS * (len(self.actions.counts) > 1)

    def initial_weights(self, key: jax.Array, observation: Observation) -> Tree:
        actions, model, keys = self.actions, self._model, jax.random.split(key, 6)
        features, variables = self._encoder.init_with_output(keys[0], jax.tree.leaves(observation))
        size = features.shape[1]

        def critic(layers_key: jax.Array, pairs_key: jax.Array) -> Tree:
            inputs, terms = size + actions.amount_size, 1 + actions.choice_size + self._pair_terms
            layers = initial_layers(layers_key, inputs, model.critic_hidden, terms)
            if self._pair_terms:
                drawn = jax.random.normal(pairs_key, (actions.choice_size, self._pair_terms))
                layers["pairs"] = drawn / np.sqrt(len(actions.counts))
            return layers

        return {
            "actor": initial_layers(keys[1], size, model.actor_hidden, 2 * actions.outputs),
            "critics": {str(n): critic(keys[2 + n], keys[4 + n]) for n in range(2)},
        } | ({"encoder": variables["params"]} if variables else {})

    def measurements(self, observation: Observation) -> dict[str, jax.Array]:
        """The parts that are standardised, by their places. Images and flags are spared."""
        found = {}
        for index, (path, part) in enumerate(jax.tree.leaves_with_path(observation)):
            spared = is_image(part.shape[1:], part.dtype) or part.dtype == bool
            if not (spared or (name := leaf_name(path)) in self._env.one_hot):
                found[str(index)] = self._units.widened(name, part)
        return found

    def features(
        self, weights: Tree, statistics: dict[str, Moments], observation: Observation
    ) -> Any:
        """[N, D]"""
        parts = jax.tree.leaves(observation)
        for index, values in self.measurements(observation).items():
            parts[int(index)] = standardised(statistics[index], values)
        return self._encoder.apply({"params": weights.get("encoder", {})}, parts)

    def proposals(
        self, weights: Tree, features: jax.Array, observation: Observation
    ) -> tuple[Proposal, Proposal]:
        """The policy's, and the actor's guess at what the data's controller would do."""
        own, guess = jnp.split(apply_layers(weights["actor"], features), 2, axis=1)
        return self.actions.proposal(own, observation), self.actions.proposal(guess, observation)

    def values(self, weights: Tree, features: jax.Array, action: Coded) -> jax.Array:
        """Each critic's standardised value [2, N].

        A value is the sum of a term for each choice and for each pair of choices. It is linear in
        any one choice, so given a policy's chances it is the exact expectation over all of them.
        """
        if (amounts := action.amounts) is not None:
            if not self.actions.bounded.all():
                amounts = jnp.where(
                    self.actions.bounded, amounts, amounts / (4 + amounts**2) ** 0.25
                )
            features = jnp.concatenate([features, _AMOUNT_GAIN * amounts], 1, dtype=self._dtype)

        def value(critic: Tree) -> jax.Array:
            outputs = apply_layers(critic, features)
            if (chances := action.chances) is None:
                return outputs[:, 0]
            terms = [chances.reshape(chances.shape[0], self.actions.choice_size)]
            if self._pair_terms:
                each = (chances[..., None] * critic["pairs"].reshape(*chances.shape[1:], -1)).sum(2)
                terms.append((each.sum(1) ** 2 - (each**2).sum(1)) / 2)
            return outputs[:, 0] + (outputs[:, 1:] * jnp.concatenate(terms, axis=1)).sum(1)

        return jnp.stack([value(critic) for critic in weights["critics"].values()])


def with_unit_weights(weights: Tree) -> Tree:
    critics = {name: projected(critic) for name, critic in weights["critics"].items()}
    return weights | {"actor": projected(weights["actor"]), "critics": critics}


def with_values_moved(weights: Tree, factor: jax.Array, shift: jax.Array) -> Tree:
    """Weights whose critics give `factor * value + shift`."""

    def moved(critic: Tree) -> Tree:
        kernel, bias = (factor * critic["head"][name] for name in ("kernel", "bias"))
        first = np.arange(len(bias)) == 0
        return critic | {"head": {"kernel": kernel, "bias": bias + shift * first}}

    return weights | {"critics": {name: moved(each) for name, each in weights["critics"].items()}}
