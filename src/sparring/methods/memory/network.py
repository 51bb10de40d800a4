"""The network of the preset `memory`."""

import jax.numpy as jnp

from sparring.envs.base import Environment
from sparring.methods.memory.settings import MemoryRecipe
from sparring.networks.agent import ActorCritic
from sparring.networks.encoders import check_encoder
from sparring.networks.units import Units


def build(recipe: MemoryRecipe, env: Environment) -> ActorCritic:
    check_encoder(recipe.model.encoder, env.observation)
    dtype, units = jnp.dtype(recipe.train.precision), Units.of(env, recipe.spaces_version)
    return ActorCritic(recipe.model, env.actions, dtype, env.masked, units)
