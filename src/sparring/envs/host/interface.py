"""The spaces of a Gymnasium environment, and the way between them and a network's."""

from typing import Any

import gymnasium as gym
import numpy as np

from sparring.envs.base import MASK, Interface, Observation
from sparring.envs.host import actions, observations
from sparring.envs.host.observations import leaves, map_parts
from sparring.envs.spaces import choices


class GymnasiumInterface(Interface):
    def __init__(self, env: gym.Env[Any, Any], stacked_frames: bool, masked: bool) -> None:
        self.parts = observations.parts_of(env.observation_space, stacked_frames, masked)
        self.actions, self.masked = actions.policy_space(env.action_space), masked
        self.action_space = env.action_space
        self.description = (
            "It takes the environment's observation, after its wrappers, and gives an action in "
            f"`{self.action_space}`. A tuple's parts are named by their positions."
            + f" `{MASK}` is true for the legal actions."
            * masked
        )

    @property
    def observation(self) -> Any:
        import jax

        return map_parts(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), self.parts)

    def encode(self, rows: Observation) -> Observation:
        import jax.numpy as jnp

        return observations.encode(self.parts, rows, jnp)

    def decode(self, rows: Any) -> Any:
        import jax.numpy as jnp

        return actions.decode(self.action_space, rows, jnp)

    def fault(self, rows: Observation) -> str | None:
        return self.value_fault(rows) or self.mask_fault(rows)

    def value_fault(self, rows: Observation) -> str | None:
        found = leaves(map_parts(observations.Part.fault, self.parts, rows))
        return next(filter(None, found), None)

    def mask_fault(self, rows: Observation) -> str | None:
        if not self.masked:
            return None
        starts = np.cumsum([0, *choices(self.actions)[:-1]])
        mask = rows[MASK].reshape(len(rows[MASK]), -1)
        allowed = np.logical_or.reduceat(mask, starts, axis=1).all()
        return None if allowed else f"observation/{MASK} allows no action"

    def random_action(self, space: Any, observation: Any) -> Any:
        """A legal one, for one of the environment's own observations."""
        if not self.masked:
            return space.sample()
        masks = np.split(np.ravel(observation[MASK]), np.cumsum(choices(self.actions))[:-1])
        chosen = [space.np_random.choice(np.flatnonzero(mask)) for mask in masks]
        return actions.decode(space, np.array([chosen]))[0]
