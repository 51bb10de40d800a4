"""Jumanji's Snake, showing only the grid, as its 6×6 version did when results were published."""

import jax
import numpy as np
from jumanji.environments.routing import snake

from sparring.envs.compiled import CompiledEnvironment, Outcome
from sparring.envs.spaces import Discrete

# Empty, body, head, fruit.
_LETTERS = np.array(list(".o@*"))
_COLOURS = np.array([(238, 238, 232), (102, 178, 112), (22, 101, 52), (214, 62, 48)], np.uint8)


class Snake(CompiledEnvironment):
    actions = Discrete(4, ("up", "right", "down", "left"))
    description = (
        "An observation is the board as float32 [rows, columns, 5]: body, head, tail, fruit, and "
        "each body cell's place from the tail divided by the length. A fruit pays 1. A wall, the "
        "body, a full board or the time limit ends the episode."
    )

    def __init__(self, size: int, time_limit: int) -> None:
        self._game = snake.Snake(num_rows=size, num_cols=size, time_limit=time_limit)

    def reset(self, key: jax.Array) -> tuple[snake.State, jax.Array]:
        state, timestep = self._game.reset(key)
        return state, timestep.observation.grid

    def step(
        self, state: snake.State, action: jax.Array, key: jax.Array
    ) -> tuple[snake.State, Outcome]:
        state, timestep = self._game.step(state, action)
        # The time limit is a rule of this game, so it is a true end and nothing is bootstrapped.
        return state, Outcome(timestep.observation.grid, timestep.reward, timestep.last())

    def picture(self, state: snake.State) -> np.ndarray:
        return _COLOURS[_cells(state)]

    def text(self, state: snake.State) -> str:
        return "\n".join(" ".join(row) for row in _LETTERS[_cells(state)])


def _cells(state: snake.State) -> np.ndarray:
    cells = np.array(state.body, int)
    cells[tuple(state.head_position)] = 2
    cells[tuple(state.fruit_position)] = 3
    return cells
