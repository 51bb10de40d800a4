"""Running the meta-gradient trainer in this process."""

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.seeds import Seed
from sparring.envs.discounting_chain.environment import REWARDS
from sparring.learner.trainer import Step
from sparring.methods.base import build_method
from sparring.methods.metagradient.hyper import current
from sparring.recipe.loading import load_recipe
from tests.support import OPTIMISED


def method_of(recipe, *overrides):
    return build_method(load_recipe(recipe, overrides))


def once(function):
    """`jax.jit` for a function that runs too briefly to repay optimising it."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def small(*overrides, env="{name: tmazev1, length: 2, time_limit: 3}"):
    """Tiny networks, in a T-Maze so short that episodes both end and hit the time limit."""
    return method_of(
        "meta-snake",
        f"env={env}",
        "model.channels=3",
        "model.actor.hidden=[6]",
        "model.critic.hidden=[6]",
        "train.batch_size=8",
        *overrides,
    )


def started(method, key):
    """The state and the actors of generation 0."""
    state = method.initial_state(jax.random.fold_in(key, 0))
    return state, method.updates.begin(state, jax.random.fold_in(key, 1))


def chain_curves(overrides, seeds, updates, every):
    """The discount, and the policy's exact expected return: each [seeds, updates / every + 1]."""
    method = method_of("meta-chain", *overrides)

    def measure(state):
        discount = current(method.recipe, state.extra.hyper).discount
        start = method.agent.policy(state.params, method.env.first_observation()[None], discount)
        return {"discount": discount, "return": jax.nn.softmax(start.logits[0]) @ np.array(REWARDS)}

    def train(key):
        def update(now, count):
            step = Step(jax.random.fold_in(key, 2 + count), count)
            return method.updates.update(*now, None, step)[:2], None

        def stretch(now, counts):
            return jax.lax.scan(update, now, counts)[0], measure(now[0])

        counts = jnp.arange(updates).reshape(-1, every)
        (state, _), curves = jax.lax.scan(stretch, started(method, key), counts)
        return jax.tree.map(jnp.append, curves, measure(state))

    keys = jnp.stack([Seed(seed).key() for seed in seeds])
    return jax.device_get(jax.jit(jax.vmap(train), compiler_options=OPTIMISED)(keys))
