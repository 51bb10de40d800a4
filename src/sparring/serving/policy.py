"""A trained policy, in use from Python."""

import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.common.errors import InputError
from sparring.envs.base import MASK
from sparring.learner.state import Tree
from sparring.learner.weights import leaf_name
from sparring.loop.agents import Agent, load_reference
from sparring.methods.base import Policy
from sparring.store.store import Store, choose_store


def load_policy(
    reference: str, store: str | os.PathLike[str] | None = None, *, seed: int = 0
) -> "LoadedPolicy":
    opened = Store.open(choose_store(None if store is None else os.fspath(store)))
    checkpoint = load_reference(opened, reference)
    return LoadedPolicy(checkpoint, checkpoint.policy(), seed)


class LoadedPolicy:
    """A checkpoint that is ready to act, as `load_policy` returns it.

    `agent(observation)` gives an action. The agent keeps its memory and random key itself. To keep
    them yourself, as under `jax.jit` or across threads, use `initial_carry` and `step`.
    """

    def __init__(self, checkpoint: Agent, policy: Policy, seed: int = 0) -> None:
        self._agent, self.reference = checkpoint, checkpoint.name
        """Such as `go-small@7`: which generation this is, whatever becomes champion later."""
        self.recipe = checkpoint.recipe
        """The recipe that trained the checkpoint."""
        self.params = jax.tree.map(jnp.asarray, checkpoint.params)
        """The checkpoint's weights."""
        self.observation = policy.observation
        """The shapes and types of one observation."""
        self.description = policy.description
        """What observations and actions mean, in Markdown."""
        self.initial_carry = policy.initial_carry
        """From a number of agents to their carry at the start of an episode."""
        self._act, self._fault = policy.compile(policy.act), policy.fault
        self._key = jax.random.key(seed)
        self._carry: Tree = None
        self._size = 0

    def __repr__(self) -> str:
        return f"<Agent {self.reference}>"

    def __call__(self, observation: Tree, action_mask: Any = None) -> Tree:
        """The action for one observation, or the actions for a batch, as NumPy values."""
        if action_mask is None and isinstance(observation, Mapping) and self._is_masked():
            action_mask = observation.get(MASK)
        if action_mask is not None:
            observation = self._with_mask(observation, action_mask)
        batch, size, single = self._batched(observation, self.observation)
        if self._fault and (fault := self._fault(batch)):
            raise InputError(f"{self.reference} cannot act: {fault}.")
        if size != self._size:
            if jax.tree.leaves(self._carry):
                raise InputError(
                    f"{self.reference} remembers {self._size} episodes, but got observations of "
                    f"{size}. Call reset() before changing the batch size."
                )
            self._carry, self._size = self.initial_carry(size), size
        self._key, key = jax.random.split(self._key)
        action, self._carry = self._act(self.params, self._carry, batch, key)
        return jax.tree.map(lambda leaf: np.array(leaf)[0] if single else np.array(leaf), action)

    def step(self, carry: Tree, observation: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        """The pure policy on a batch: `(carry, observation, key) -> (action, carry)`."""
        action, carry = self._act(self.params, carry, observation, key)
        return action, carry

    def reset(self, done: Any = None) -> None:
        """Starts new episodes: all of them, or the rows of the batch where `done` is true."""
        if done is None or not self._size:
            self._carry, self._size = None, 0
            return
        mask = np.atleast_1d(np.asarray(done, bool))
        if mask.shape != (self._size,):
            raise InputError(f"done has the shape {mask.shape}, but the batch is ({self._size},).")

        def restart(fresh: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(mask.reshape(-1, *[1] * (old.ndim - 1)), fresh, old)

        self._carry = jax.tree.map(restart, self.initial_carry(self._size), self._carry)

    def _is_masked(self) -> bool:
        like = self.observation
        return isinstance(like, dict) and isinstance(like.get(MASK), jax.ShapeDtypeStruct)

    def _with_mask(self, observation: Tree, mask: Any) -> Tree:
        if not self._is_masked():
            raise InputError(f"{self.reference} was trained without an action mask.")
        parts = observation if isinstance(observation, Mapping) else {"observation": observation}
        if isinstance(mask, tuple | Mapping):
            mask = self._flattened(mask, parts)
        return {**parts, MASK: mask}

    def _flattened(self, mask: Any, parts: Tree) -> np.ndarray:
        """From a mask that is nested as Gymnasium's `action_space.sample` takes it."""
        from sparring.envs.host.declared import space_from_json
        from sparring.envs.host.masks import flat_mask

        declared = (self._agent.spaces or {}).get("interface")
        space = space_from_json(declared["action"]) if isinstance(declared, dict) else None
        others = {name: like for name, like in self.observation.items() if name != MASK}
        _, size, single = self._batched(parts, others) if others else (None, 1, True)
        try:
            return flat_mask(space, mask, () if single else (size,))
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The parts of {MASK} must be arrays of flags, with the observation's batch axis "
                f"if it has one: {error}."
            ) from error

    def _batched(self, observation: Tree, like: Tree) -> tuple[Tree, int, bool]:
        """The observation with a batch axis, that axis's size, and whether it had to be added."""
        leading = set()
        if isinstance(like, dict) and MASK in like and not isinstance(observation, Mapping):
            raise InputError(f"{self.reference} needs the legal actions: pass {MASK}= as well.")

        def convert(path: jax.tree_util.KeyPath, spec: jax.ShapeDtypeStruct) -> np.ndarray:
            name = leaf_name(path) or "the observation"
            value = np.asarray(_part(observation, path))
            batch_axes = value.ndim - spec.ndim
            if batch_axes not in (0, 1) or value.shape[batch_axes:] != spec.shape:
                raise InputError(
                    f"{self.reference} takes {name} in the shape {spec.shape}, with or without a "
                    f"batch axis in front, but got {value.shape}."
                )
            if value.dtype.kind in "OSUc" or not _fits(value, spec.dtype):
                raise InputError(
                    f"{self.reference} takes {name} as {spec.dtype}, which cannot hold the "
                    f"{value.dtype} values that it got."
                )
            leading.add(value.shape[:batch_axes])
            return value.astype(spec.dtype) if batch_axes else value.astype(spec.dtype)[None]

        batch = jax.tree.map_with_path(convert, like)
        if len(leading) > 1 or leading == {(0,)}:
            raise InputError(
                "All parts of an observation need one batch size, of at least 1, but got "
                f"{' and '.join(str(axis[0]) if axis else 'none' for axis in sorted(leading))}."
            )
        axis = leading.pop()
        return batch, axis[0] if axis else 1, not axis


def _fits(value: np.ndarray, dtype: Any) -> bool:
    """Pixels scaled to 0..1 must not be rounded to bytes silently; float64 may lose digits."""
    if jnp.issubdtype(dtype, jnp.floating):
        return True
    return bool(np.isfinite(value).all() and (value.astype(dtype) == value).all())


def _part(observation: Any, path: jax.tree_util.KeyPath) -> Any:
    """One array of an observation that is nested as the policy's is, or a dict by flat name."""
    if path and isinstance(observation, Mapping) and leaf_name(path) in observation:
        return observation[leaf_name(path)]
    for entry in path:
        name = leaf_name((entry,))
        if isinstance(observation, Mapping) and name in observation:
            observation = observation[name]
        elif name in getattr(observation, "_fields", getattr(observation, "__dict__", ())):
            observation = getattr(observation, name)
        elif isinstance(observation, tuple | list) and name in map(str, range(len(observation))):
            observation = observation[int(name)]
        else:
            raise InputError(
                f"The observation has no part '{leaf_name(path)}'. The agent's `observation` "
                "and `description` show what it takes."
            )
    return observation
