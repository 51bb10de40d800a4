"""A goal environment, with its observations and actions in the form that the policy has."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparring.acting.episodes import EpisodeRunner, Policy
from sparring.common.errors import InputError
from sparring.envs.base import Environment, Observation, Transition, VectorEnv
from sparring.envs.spaces import Continuous, Discrete, Mixed, choices
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature, is_picture


class GoalEnv(Environment):
    """Takes Gymnasium's `observation`, `achieved_goal` and `desired_goal`, and gives `image`,
    `state`, `achieved` and `goal`. Without an `achieved_goal`, a goal is a later image."""

    def __init__(self, recipe: GoalRecipe, testing: bool) -> None:
        assert recipe.env is not None
        settings = recipe.evaluate.held_out(recipe.env) if testing else recipe.env
        self.env = env = settings.build_for_line(recipe.seed, testing)
        self.name = name = getattr(recipe.env, "label", recipe.env.name)
        self._limits = (
            recipe.env.most_copies,
            recipe.evaluate.max_steps,
            recipe.evaluate.info_scores if testing else [],
        )
        self._proprioception, self._settings = recipe.model.proprioception, recipe.actions
        self.actions, self.description = env.actions, env.description
        given = env.observation
        if not isinstance(given, dict) or not {"observation", "desired_goal"} <= given.keys():
            found = ", ".join(given) if isinstance(given, dict) else "one array"
            raise InputError(
                f"{name} is not a goal environment: its observation needs the keys observation, "
                f"achieved_goal and desired_goal, but has {found}."
            )
        seen = self.observation
        reached = seen.get("achieved", seen.get("image"))
        if reached is None or reached.shape != seen["goal"].shape:
            raise InputError(f"{name} has no achieved_goal of the shape of its desired_goal.")

    def fixes_its_chance(self) -> bool:
        return self.env.fixes_its_chance()

    def runner(self, policy: Policy) -> EpisodeRunner:
        return EpisodeRunner(policy, self, *self._limits)

    @cached_property
    def observation(self) -> Any:
        one = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), self.env.observation)
        return {n: jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for n, x in self.convert(one).items()}

    @cached_property
    def signature(self) -> Signature:
        shapes = {name: spec.shape for name, spec in self.observation.items()}
        if "image" in shapes and not self._proprioception:
            shapes.pop("state", None)
        if isinstance(self.actions, Continuous):
            self._settings.require_fit(len(self.actions.low))
            return Signature(shapes | {"action": (len(self.actions.low),)})
        counts, amounts = choices(self.actions), tuple[tuple[float, float], ...]()
        if isinstance(self.actions, Mixed):
            amounts = tuple(zip(self.actions.amounts.low, self.actions.amounts.high, strict=True))
        return Signature(shapes | {"action": (sum(counts) + len(amounts),)}, counts, amounts)

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        return _GoalVectorEnv(self, self.env.open(count, render=render))

    def convert(self, observation: Observation) -> dict[str, np.ndarray]:
        image, state = self._parts(observation["observation"])
        found = {"image": image, "state": state}
        for name, key in (("achieved", "achieved_goal"), ("goal", "desired_goal")):
            picture, vector = self._parts(observation.get(key))
            found[name] = vector if picture is None else picture
        found["advice"] = observation.get("advice")
        return {name: value for name, value in found.items() if value is not None}

    def decode(self, vectors: jax.Array) -> jax.Array:  # [..., A] -> the environment's actions
        if isinstance(self.actions, Continuous):
            return jnp.clip(vectors, jnp.array(self.actions.low), jnp.array(self.actions.high))
        *parts, amounts = jnp.split(vectors, np.cumsum(choices(self.actions)), axis=-1)
        chosen = jnp.stack([part.argmax(axis=-1) for part in parts], axis=-1)
        if isinstance(self.actions, Mixed):
            amounts = jnp.clip(amounts, *jnp.array(self.signature.amounts).T)
            return jnp.concatenate([chosen, amounts], axis=-1, dtype=jnp.float32)
        return chosen[..., 0] if isinstance(self.actions, Discrete) else chosen

    def _parts(self, tree: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Its pictures, stacked as channels, and all else as one vector."""
        pictures, vectors = [], []
        for leaf in jax.tree.leaves(tree):
            if leaf.dtype == np.uint8 and is_picture(leaf.shape[1:]):
                pictures.append(leaf)
            else:
                vectors.append(leaf.reshape(len(leaf), -1).astype(np.float32))
        if len({picture.shape[:-1] for picture in pictures}) > 1:
            raise InputError(f"The pictures of {self.name} differ in size. Resize them to one.")
        image, vector = (np.concatenate(p, axis=-1) if p else None for p in (pictures, vectors))
        return image, vector


class _GoalVectorEnv(VectorEnv):
    def __init__(self, task: GoalEnv, batch: VectorEnv) -> None:
        self._convert, self._batch = task.convert, batch

    def reset(self, seeds: Sequence[int]) -> Observation:
        return self._convert(self._batch.reset(seeds))

    def step(self, actions: np.ndarray) -> Transition:
        step = self._batch.step(actions)
        return step._replace(
            observation=self._convert(step.observation),
            final_observation=self._convert(step.final_observation),
            # A goal environment that reports no success ends early by reaching its goal.
            success=np.where(np.isnan(step.success), step.terminated, step.success),
        )

    def info(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        return self._batch.info(keys)

    def picture(self) -> np.ndarray | None:
        return self._batch.picture()

    def text(self) -> str | None:
        return self._batch.text()

    def close(self) -> None:
        self._batch.close()
