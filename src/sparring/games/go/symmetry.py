"""The eight rotations and reflections of a board."""

import jax
import jax.numpy as jnp
import numpy as np

from sparring.games.go.rules import NONE, Boards


def sources(size: int) -> np.ndarray:  # [8, P + 1]: the action that lands on each action
    grid = np.arange(size * size).reshape(size, size)
    views = [np.rot90(view, turns).ravel() for view in (grid, grid.T) for turns in range(4)]
    return np.pad(views, ((0, 0), (0, 1)), constant_values=size * size)


def turn_values(values: jax.Array, size: int, which: jax.Array) -> jax.Array:
    """Moves one value for each point, or for each action, by each row's symmetry (0 to 7)."""
    places = jnp.asarray(sources(size)[:, : values.shape[1]])[which]
    return jnp.take_along_axis(values, places, axis=1)


def turn_actions(actions: jax.Array, size: int, which: jax.Array) -> jax.Array:  # [B] or [B, K]
    targets = jnp.asarray(np.argsort(sources(size), axis=1))
    turned = targets[which.reshape(-1, *[1] * (actions.ndim - 1)), actions]
    return jnp.where(actions == NONE, NONE, turned).astype(actions.dtype)


def turn_boards(boards: Boards, which: jax.Array) -> Boards:
    size = boards.size
    # A chain is named after one of its points, which moves too.
    renamed = jnp.sign(boards.chains) * (turn_actions(jnp.abs(boards.chains) - 1, size, which) + 1)
    return boards._replace(
        chains=turn_values(renamed, size, which),
        atari=turn_values(boards.atari, size, which),
        ko=turn_actions(boards.ko, size, which),
        last=turn_actions(boards.last, size, which),
    )
