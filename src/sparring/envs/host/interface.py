"""The spaces of a Gymnasium environment, and the way between them and a network's."""

from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sparring.common.errors import InputError
from sparring.envs.base import MASK, Interface, Observation
from sparring.envs.host import actions, observations
from sparring.envs.host.declared import space_from_json, space_to_json
from sparring.envs.host.observations import Part, leaves, map_parts
from sparring.envs.spaces import choices

_LARGEST, _FEWEST_STEPS = 1e38, 64


class GymnasiumInterface(Interface):
    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        parts: Any,
        own_space: gym.Space[Any] | None = None,
    ) -> None:
        """`own_space` is the environment's, where a mask was added to make `observation_space`."""
        self.observation_space, self.action_space, self.parts = (
            observation_space,
            action_space,
            parts,
        )
        self._own_space, self.mask_is_added = own_space, own_space is not None
        self.actions, self._decoder = (
            actions.policy_space(action_space),
            actions.Decoder(action_space),
        )
        self.masked = any(part.kind == "mask" for part in leaves(parts))
        self.description = (
            "It takes the environment's observation, after its wrappers, and gives an action in "
            f"`{action_space}`. A tuple's parts are named by their positions."
            + f" `{MASK}` is true for the legal actions."
            * self.masked
        )

    def record(self) -> dict[str, Any]:
        return {
            "observation": space_to_json(self.observation_space),
            "action": space_to_json(self.action_space),
            "read_as": {part.name: [part.kind, part.stretched] for part in leaves(self.parts)},
            "own_observation": None if self._own_space is None else space_to_json(self._own_space),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        space, own = space_from_json(record["observation"]), record["own_observation"]
        parts = observations.parts_by(lambda name, _: tuple(record["read_as"][name]), space)
        return cls(
            space, space_from_json(record["action"]), parts, space_from_json(own) if own else None
        )

    @property
    def observation(self) -> Any:
        import jax

        return map_parts(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), self.parts)

    @property
    def bounds(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        found = {}
        for part in leaves(self.parts):
            if part.kind == "values" and isinstance(part.space, spaces.Box):
                low, high = actions.declared_bounds(part.space)
                found[part.name] = low.ravel(), high.ravel()
        return found

    @property
    def layout(self) -> tuple[Any, ...]:
        """What a held-out variant must share with training. Its measurements may range further."""
        parts = {
            part.name: (
                part.kind,
                part.shape,
                (part.stretched or part.kind == "categories") and part.space,
            )
            for part in leaves(self.parts)
        }
        return parts, space_to_json(self.action_space)

    def require_resolved(self) -> None:
        """Refuses bounds between which float32, in which policies work, has too few values."""
        named = [(part.label, part.space) for part in leaves(self.parts) if part.kind == "values"]
        named += [("the action", part) for part in actions.array_spaces(self.action_space)]
        for name, space in named:
            if not isinstance(space, spaces.Box) or np.can_cast(space.low.dtype, np.float32):
                continue
            low, high = np.clip(actions.declared_bounds(space), -_LARGEST, _LARGEST)
            gap = np.spacing(np.maximum(-low, high).astype(np.float32))
            exact = (gap <= 1) & (space.low.dtype.kind != "f")
            if ((low < high) & (high - low < _FEWEST_STEPS * gap) & ~exact).any():
                raise InputError(
                    f"The bounds of {name}, {space}, lie too close together for their size: a "
                    "policy works in float32, which cannot tell the values between them apart. "
                    "Let the environment subtract the offset."
                )

    def encode(self, rows: Observation) -> Observation:
        import jax.numpy as jnp

        return observations.encode(self.parts, rows, jnp)

    def decode(self, rows: Any) -> Any:
        import jax.numpy as jnp

        return self._decoder(rows, jnp)

    def to_agent(self, rows: Observation) -> Observation:
        """What copies give for their own observations, in NumPy arrays."""
        return observations.encode(self.parts, rows)

    def from_agent(self, rows: Any) -> Any:
        """The copies' own actions for what they were given, in NumPy arrays."""
        return self._decoder(rows)

    def own_observation(self, rows: Observation, row: int) -> tuple[Any, np.ndarray | None]:
        mask = np.array(rows[MASK][row]) if self.masked else None
        space = self.observation_space if self._own_space is None else self._own_space
        return observations.as_declared(space, self.without_mask(rows), row), mask

    def without_mask(self, observation: Observation) -> Observation:
        if isinstance(self._own_space, spaces.Dict):
            return {name: part for name, part in observation.items() if name != MASK}
        return observation["observation"] if self.mask_is_added else observation

    def for_rules(self) -> "ServedInterface":
        parts = map_parts(lambda part: replace(part, exact=True), self.parts)
        return ServedInterface(self.observation_space, self.action_space, parts, self._own_space)

    def served_action(self, action: Any) -> Any:
        return actions.as_served(self.action_space, action)

    def fault(self, rows: Observation) -> str | None:
        return self.value_fault(rows) or self.mask_fault(rows)

    def value_fault(self, rows: Observation) -> str | None:
        found = leaves(map_parts(Part.fault, self.parts, rows))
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
        drawn = space.np_random.normal(size=self._decoder.width - len(chosen))
        return actions.for_each_copy(space, self._decoder(np.array([[*chosen, *drawn]])), 1)[0]


class ServedInterface(GymnasiumInterface):
    """For copies that give what a server takes, and take what it gives."""

    def to_agent(self, rows: Observation) -> Observation:
        return rows

    def from_agent(self, rows: Any) -> Any:
        return rows
