"""The cart and pole of Barto, Sutton and Anderson (1983), with Gymnasium's `CartPole-v1` values."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Discrete

_GRAVITY, _PUSH, _TICK = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _HALF_POLE = 0.1, 1.1, 0.5
_TRACK_END, _FALLEN = 2.4, math.radians(12)


class CartState(NamedTuple):
    motion: jax.Array  # [4]
    steps: jax.Array


class CartPole(CompiledEnvironment):
    actions = Discrete(2, ("left", "right"))
    description = "An observation is the cart's position and speed, and the pole's angle and spin."

    def __init__(self, time_limit: int) -> None:
        self.time_limit = time_limit

    def reset(self, key: jax.Array) -> tuple[CartState, jax.Array]:
        motion = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return CartState(motion, jnp.int32(0)), motion

    def step(
        self, state: CartState, action: jax.Array, key: jax.Array
    ) -> tuple[CartState, Outcome]:
        _, speed, angle, spin = state.motion
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        share = _POLE_MASS / _TOTAL_MASS
        driven = (2 * action - 1) * _PUSH / _TOTAL_MASS + share * _HALF_POLE * spin**2 * sin
        turning = (_GRAVITY * sin - cos * driven) / (_HALF_POLE * (4 / 3 - share * cos**2))
        moving = driven - share * _HALF_POLE * turning * cos
        motion = state.motion + _TICK * jnp.stack([speed, moving, spin, turning])
        lost = (jnp.abs(motion[0]) > _TRACK_END) | (jnp.abs(motion[2]) > _FALLEN)
        state = CartState(motion, state.steps + 1)
        return state, Outcome(motion, jnp.float32(1), lost, state.steps >= self.time_limit)

    def text(self, state: CartState) -> str:
        position, _, angle, _ = state.motion
        cell = min(max(round(20 * (1 + position / _TRACK_END)), 0), 40)
        pole = "|" if abs(angle) < _FALLEN / 4 else "/" if angle > 0 else "\\"
        return f"{' ' * cell}{pole}\n{'_' * cell}#{'_' * (40 - cell)}"
