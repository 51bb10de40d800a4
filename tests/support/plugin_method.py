"""The `toy` method's policy: nested observations and actions, a memory, and random choices."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.learner.state import State
from sparring.methods.base import Method, Policy


class Seen(NamedTuple):
    pixels: jax.Array
    body: dict


class Memory(NamedTuple):
    total: jax.Array
    steps: jax.Array


def act(params, carry, observation, key):
    features = observation.pixels.sum((1, 2))[:, None] + observation.body["speed"]
    total = carry.total + features * params["layer"]["weight"]
    action = {"total": total, "dice": jax.random.randint(key, total.shape[:1], 0, 1 << 20)}
    return action, Memory(total, carry.steps + 1)


class ToyMethod(Method):
    def initial_state(self, key):
        return State({"layer": {"weight": jnp.array([1.0, 2.0, 3.0])}}, ())

    def policy(self):
        array = jax.ShapeDtypeStruct
        return Policy(
            act,
            lambda size: Memory(jnp.full((size, 3), 100.0), jnp.zeros(size, jnp.bfloat16)),
            Seen(array((2, 2), jnp.uint8), {"speed": array((3,), jnp.float32)}),
            "Adds up what it *sees*.",
        )

    def trainer(self, experience, seed):
        raise NotImplementedError

    def referee(self, experience):
        raise NotImplementedError
