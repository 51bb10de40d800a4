"""A hand pushes a puck across a table, to where a picture of the goal shows it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Continuous

# The table is the square from -1 to 1.
HAND, PUCK = 0.14, 0.2  # radii
TOUCH = HAND + PUCK
STRIDE = 0.2  # the most that the hand moves along each axis in one step
TOLERANCE = 0.15
NEAREST, FARTHEST = 0.45, 0.8  # from the puck's start to its goal
_INNER = 0.5  # Pucks start and goals lie within this square, so the hand fits behind them.
_SUBSTEPS = 4
_DEMONSTRATOR_NOISE = 0.15
_TABLE, _HAND, _PUCK = (128, 128, 128), (40, 110, 255), (255, 110, 20)


class TabletopState(NamedTuple):
    hand: jax.Array  # [2], (row, column)
    puck: jax.Array  # [2]
    goal: jax.Array  # [2], for the puck
    goal_hand: jax.Array  # [2], where the goal's picture shows the hand
    steps: jax.Array  # []


def _length(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(vector).sum(axis=-1))


def _unit(vector: jax.Array) -> jax.Array:
    return vector / jnp.maximum(_length(vector), 1e-6)


class Tabletop(CompiledEnvironment):
    actions = Continuous((-1.0, -1.0), (1.0, 1.0))
    description = (
        "A blue hand pushes an orange puck to where the goal picture shows it. An action moves the "
        "hand down and to the right; the picture is all that the policy sees."
    )

    def __init__(self, image_size: int, time_limit: int) -> None:
        self._size, self._time_limit = image_size, time_limit

    def reset(self, key: jax.Array) -> tuple[TabletopState, Any]:
        # The first of many draws that fits; the chance that none does is under 1e-11.
        draws = jax.random.uniform(key, (3, 48, 2), minval=-1)
        pucks, goals, places = draws * jnp.array([_INNER, _INNER, 1 - HAND])[:, None, None]
        apart = _length(goals - pucks)
        chosen = jnp.argmax((apart > NEAREST) & (apart < FARTHEST))
        puck, goal = pucks[chosen], goals[chosen]
        hand = places[jnp.argmax(_length(places - puck) > TOUCH)]
        # The goal's picture is that of a finished push.
        table = TabletopState(hand, puck, goal, goal - TOUCH * _unit(goal - puck), jnp.int32(0))
        return table, self._observe(table)

    def step(
        self, state: TabletopState, action: jax.Array, key: jax.Array
    ) -> tuple[TabletopState, Outcome]:
        def move(_: int, discs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            hand, puck = discs
            hand = jnp.clip(hand + action * STRIDE / _SUBSTEPS, HAND - 1, 1 - HAND)
            # Without friction between them, the puck gives way along the line of their centres.
            puck += jnp.maximum(TOUCH - _length(puck - hand), 0) * _unit(puck - hand)
            return hand, jnp.clip(puck, PUCK - 1, 1 - PUCK)

        hand, puck = jax.lax.fori_loop(0, _SUBSTEPS, move, (state.hand, state.puck))
        table = state._replace(hand=hand, puck=puck, steps=state.steps + 1)
        done = _length(puck - table.goal) < TOLERANCE
        late = table.steps >= self._time_limit
        return table, Outcome(self._observe(table), done, done, truncated=late, success=done)

    def demonstrate(self, state: TabletopState, key: jax.Array) -> jax.Array:
        """Goes round the puck until it is behind it, then pushes; with an unsteady hand."""
        forward, arm = _unit(state.goal - state.puck), state.hand - state.puck
        side = jnp.array([-forward[1], forward[0]])
        angle = jnp.arctan2(arm @ side, -arm @ forward)  # 0 when the hand is behind the puck
        turned = angle - jnp.clip(angle, -0.7, 0.7)
        radius = TOUCH + jnp.clip(0.5 * (jnp.abs(angle) - 0.45), -0.15, 0.08)
        place = state.puck + radius * (side * jnp.sin(turned) - forward * jnp.cos(turned))
        move = (place - state.hand) / STRIDE
        move = move / jnp.maximum(_length(move), 1)
        return jnp.clip(move + _DEMONSTRATOR_NOISE * jax.random.normal(key, (2,)), -1, 1)

    def picture(self, state: TabletopState) -> np.ndarray:
        """What the camera sees, beside the goal."""
        seen = self._observe(state)
        gap = np.full((self._size, 1, 3), 255, np.uint8)
        return np.concatenate([seen["observation"], gap, seen["desired_goal"]], axis=1)

    def text(self, state: TabletopState) -> str:
        cells = np.full((12, 12), "·")
        for mark, place in (("x", state.goal), ("O", state.puck), ("+", state.hand)):
            cells[tuple(np.clip((np.asarray(place) + 1) * 6, 0, 11).astype(int))] = mark
        return "\n".join(map(" ".join, cells))

    def _observe(self, table: TabletopState) -> dict[str, jax.Array]:
        return {
            "observation": self._draw(table.hand, table.puck),
            "desired_goal": self._draw(table.goal_hand, table.goal),
        }

    def _draw(self, hand: jax.Array, puck: jax.Array) -> jax.Array:
        axis = (jnp.arange(self._size) + 0.5) * 2 / self._size - 1
        image = jnp.array(_TABLE, jnp.float32)[:, None, None]
        for centre, radius, colour in ((puck, PUCK, _PUCK), (hand, HAND, _HAND)):
            distance = jnp.sqrt((axis[:, None] - centre[0]) ** 2 + (axis - centre[1]) ** 2)
            # The share of each pixel that the disc covers, which places it within a pixel.
            cover = jnp.clip((radius - distance) * self._size / 2 + 0.5, 0, 1)
            image += cover * (jnp.array(colour, jnp.float32)[:, None, None] - image)
        return jnp.moveaxis(jnp.round(image).astype(jnp.uint8), 0, -1)
