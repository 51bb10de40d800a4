"""A Gymnasium environment behind the interface that all environments share."""

from collections.abc import Callable, Collection, Generator
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium as gym

from sparring.common.errors import InputError
from sparring.envs.base import Environment, VectorEnv, unknown_score
from sparring.envs.host import observations
from sparring.envs.host.batches import LocalVectorEnv, blaming, numbers_in
from sparring.envs.host.chance import has_fixed_generator
from sparring.envs.host.counting import StepCounter, may_repeat
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.host.masks import Source, mask_source, with_flat_mask
from sparring.envs.host.resolution import WatchedInterface
from sparring.envs.host.returns import checked_reset, checked_return
from sparring.envs.host.vectorized import MakeVector, OwnVectorEnv
from sparring.envs.host.workers import WorkerVectorEnv
from sparring.envs.host.wrappers import Wrappers, running_wrappers, wrapped

MakeRendering = Callable[[bool], gym.Env[Any, Any]]
"""`render -> environment`. Only a module's function, or a partial of one, can reach workers."""

_TRIED_STEPS = 2000
_TIME_LIMIT, _ELAPSED = "_max_episode_steps", "_elapsed_steps"


def _assembled(
    make: MakeRendering,
    time_limit: int | None,
    wrappers: Wrappers,
    mask: Source | None,
    render: bool,
) -> gym.Env[Any, Any]:
    env = make(render)
    if time_limit:
        env = gym.wrappers.TimeLimit(env, time_limit)
    env = wrapped(env, wrappers)
    return with_flat_mask(env, mask)


class GymnasiumEnvironment(Environment):
    interface: GymnasiumInterface

    def __init__(
        self,
        make: MakeRendering,
        label: str,
        workers: int,
        time_limit: int | None,
        *,
        wrappers: Wrappers = (),
        action_mask: str = "none",
        stacked_frames: bool = False,
        grids: str | None = None,
        make_vector: MakeVector | None = None,
        watched: bool = False,
    ) -> None:
        """With `watched`, training refuses measurements that no network can learn from."""
        self._watched = watched
        assemble = partial(_assembled, make, time_limit, wrappers)
        self._label, self._workers, self._make_vector = label, workers, make_vector
        with blaming(label), closing(assemble(None, False)) as probe:
            mask = mask_source(probe, action_mask)
            self.masked, self.may_repeat = mask is not None, may_repeat(probe)
            self.running_wrappers = tuple(running_wrappers(probe))
            seen = with_flat_mask(probe, mask)
            space = seen.observation_space
            own = probe.observation_space if mask in ("info", "method") else None
            parts = observations.parts_of(space, stacked_frames, self.masked, grids)
            self.interface = GymnasiumInterface(space, seen.action_space, parts, own)
            self._drawable = "rgb_array" in probe.metadata.get("render_modes", ())
            self.frame_rate = probe.metadata.get("render_fps") or self.frame_rate
            limited = probe.has_wrapper_attr(_TIME_LIMIT)
            self.time_limit: int | None = probe.get_wrapper_attr(_TIME_LIMIT) if limited else None
        if make_vector and seen is not probe:
            raise InputError(
                "With env.vectorized, the action mask must be in the observation, as one flat "
                "array. Move it there, or set env.action_mask=none."
            )
        self._make = partial(assemble, mask)
        self.actions = self.interface.actions
        parts = observations.leaves(parts)
        self.one_hot = frozenset(p.name for p in parts if p.kind in ("categories", "mask"))
        self.description = (
            f"The task is `{label}`. Images are given as they come, in uint8; any other "
            "observation as a flat float32 vector, with discrete values one-hot."
        )

    @cached_property
    def observation(self) -> Any:
        import jax

        parts = self.interface.parts
        return observations.map_parts(
            lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype),
            self.interface.to_agent(observations.empty_rows(parts, 1)),
        )

    def open(self, count: int, *, render: bool = False) -> VectorEnv:
        return self._open(count, render, self.interface)

    def open_for_training(self, count: int) -> VectorEnv:
        interface = WatchedInterface(self.interface) if self._watched else self.interface
        if self._make_vector is None:
            return self._open(count, False, interface)
        return OwnVectorEnv(self._make_vector, count, self._label, interface)

    def _open(self, count: int, render: bool, interface: GymnasiumInterface) -> VectorEnv:
        make = partial(self._make, render and self._drawable)
        if self._workers:
            return WorkerVectorEnv(make, count, self._label, interface, self._workers)
        return LocalVectorEnv(make, count, self._label, interface)

    def require_info(self, keys: Collection[str]) -> None:
        """Refuses a key that a whole episode of random legal actions never reports."""
        found: dict[str, float] = {}
        with closing(self._random_episode(_TRIED_STEPS)) as steps:
            for info, ended in steps:
                found |= numbers_in(info)
                if found.keys() >= set(keys):
                    return
                if ended:
                    raise unknown_score(min(set(keys) - found.keys()), found)

    def fixes_its_chance(self) -> bool:
        with blaming(self._label):
            return has_fixed_generator(partial(self._make, False))

    @cached_property
    def action_cost(self) -> tuple[int, int]:
        """The simulator's steps that one action takes, and those of them that its limit counts."""
        if not self.may_repeat:
            return 1, 1
        counter = StepCounter()
        with blaming(self._label), closing(counter.watching(self._make(False))) as env:
            observation = checked_reset(env.reset(seed=0))[0]
            env.action_space.seed(0)
            clock = partial(env.get_wrapper_attr, _ELAPSED) if self.time_limit else int
            before, began = counter.further, clock()
            env.step(self.interface.random_action(env.action_space, observation))
            return max(counter.further - before, 1), max(clock() - began, 1)

    def random_length(self, most: int) -> int:
        """Of an episode of random legal actions, which is given up after `most` steps."""
        return sum(1 for _ in self._random_episode(min(most, _TRIED_STEPS)))

    def _random_episode(self, most: int) -> Generator[tuple[dict[str, Any], bool], None, None]:
        """Each step's `info`, and whether it is the last."""
        counter = StepCounter()
        with blaming(self._label), closing(counter.watching(self._make(False))) as env:
            observation = checked_reset(env.reset(seed=0))[0]
            env.action_space.seed(0)
            for _ in range(most):
                action = self.interface.random_action(env.action_space, observation)
                counter.pay(1)
                observation, _, terminated, truncated, info = checked_return(env.step(action))
                yield info, terminated or truncated
                if terminated or truncated:
                    return
