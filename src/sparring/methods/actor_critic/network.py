"""The network that a recipe's `model` describes."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.envs.base import Environment
from sparring.methods.actor_critic.settings import ActorCriticRecipe, PpoModel
from sparring.networks.agent import ActorCritic
from sparring.networks.cpu.dense import dense
from sparring.networks.distributions import ActionHead, Distribution
from sparring.networks.encoders import Encoder, check_encoder, is_image, usual_encoder
from sparring.networks.sequence import Memory, build_sequence_model, orthogonal
from sparring.networks.units import Units


class PpoNetwork(ActorCritic):
    """Actor and critic have their own `layers`, and share the encoder and memory of `settings`."""

    layers: PpoModel = PpoModel()
    one_hot: frozenset[str] = frozenset()

    @nn.nowrap
    def initial_memory(self, batch: int) -> Memory:
        return () if self.settings.kind == "none" else super().initial_memory(batch)

    @nn.nowrap
    def normalises(self, name: str, part: jax.Array) -> bool:  # [T, B, ...]
        spared = name in self.one_hot or is_image(part.shape[2:], part.dtype) or part.dtype == bool
        return self.layers.normalize_observations and not spared

    @nn.compact
    def __call__(
        self,
        memory: Memory,
        observation: Any,  # [T, B, ...]
        first: jax.Array,  # [T, B]
    ) -> tuple[Memory, Distribution, jax.Array]:
        steps, batch = first.shape
        rows = self._rows(observation)
        features = Encoder(self.settings.encoder, self.dtype, name="encoder")(rows)
        if self.settings.encoder == "atari":
            layer = dense(512, dtype=self.dtype, kernel_init=orthogonal, name="encoder_output")
            features = nn.relu(layer(features))
        if self.settings.kind != "none":
            model = build_sequence_model(self.settings, self.dtype, name="memory")
            memory, recalled = model(
                memory, features.reshape(steps, batch, features.shape[1]), first
            )
            recalled = recalled.reshape(steps * batch, recalled.shape[2])
            features = jnp.concatenate([features, recalled.astype(features.dtype)], axis=1)

        def hidden(name: str) -> jax.Array:
            x = features
            for index, width in enumerate(self.layers.hidden):
                layer = dense(
                    width, dtype=self.dtype, kernel_init=orthogonal, name=f"{name}_{index}"
                )
                x = getattr(nn, self.layers.activation)(layer(x))
            return x.reshape(steps, batch, x.shape[1])

        policy = ActionHead(self.actions, self.dtype, name="actor")(hidden("actor"))
        policy = self.units.across_bounds(policy, self.actions, always=True)
        critic = dense(1, dtype=self.dtype, kernel_init=nn.initializers.orthogonal(), name="critic")
        value = critic(hidden("critic"))[..., 0].astype(jnp.float32)
        return memory, self.legal(policy, observation), value


def build_network(recipe: ActorCriticRecipe, env: Environment) -> ActorCritic:
    model = recipe.model
    encoder = usual_encoder(env.observation) if model.encoder == "auto" else model.encoder
    check_encoder(encoder, env.observation)
    dtype, units = jnp.dtype(recipe.train.precision), Units.of(env, recipe.spaces_version)
    if not isinstance(model, PpoModel):
        return ActorCritic(model, env.actions, dtype, env.masked, units)
    shared = model.sequence.model_copy(update={"encoder": encoder})
    return PpoNetwork(shared, env.actions, dtype, env.masked, units, model, env.one_hot)
