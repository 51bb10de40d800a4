"""Makes one environment of each task family. A family's package is imported when it is used."""

import importlib
import os
import re
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from types import ModuleType
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

from sparring.common.errors import InputError, MissingExtraError, missing_extra
from sparring.envs.host.settings import (
    GymnasiumSettings,
    MemoryGymSettings,
    MemoryMazeSettings,
    MiniGridPixelSettings,
    PopGymSettings,
    ProcgenSettings,
)

GymEnv = gym.Env[Any, Any]
Stepped = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

_UNREGISTERED = (
    "Each step runs in a process of its own, which does not know what your program has registered "
    "or defined. Put your environment into a module beside the recipe, and write "
    "env.id=module:Class, or env.id=module:Name-v0 if importing the module registers it."
)
_ONE_AGENT = (
    "Sparring trains one agent, in a subclass of gymnasium.Env. Wrap a PettingZoo environment in "
    "one that plays the other agents itself, or write a game for two players as a "
    "sparring.api.Game, for the method selfplay."
)


def _package(module: str, family: str, extra: str, then: str = "") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{missing_extra(family, extra)}{then}") from error


def _spec(env_id: str) -> str | EnvSpec:
    """`module:Class` needs no registration. A registered id wins over a class of its name."""
    module, _, name = env_id.rpartition(":")
    if module and name.isidentifier():
        creator = getattr(importlib.import_module(module), name, None)
        if callable(creator) and all(spec.name != name for spec in gym.registry.values()):
            return EnvSpec(name, creator)
    return env_id


def _make(env_id: str, render: bool, options: dict[str, Any]) -> GymEnv:
    # The checker warns about spaces that the adapter copes with, and would do so for each copy.
    fixed: dict[str, Any] = {"disable_env_checker": True}
    if render:
        fixed["render_mode"] = "rgb_array"
    try:
        return gym.make(_spec(env_id), **options | fixed)
    except (gym.error.Error, ImportError) as error:
        advice = _UNREGISTERED if isinstance(error, gym.error.UnregisteredEnv) else ""
        if re.search(r"pettingzoo|_v\d+$", env_id):
            advice = _ONE_AGENT
        raise InputError(f"env.id={env_id} cannot be made: {error} {advice}".strip()) from error
    except (TypeError, ValueError, AssertionError) as error:
        if "gymnasium.Env" in str(error):
            raise InputError(
                f"env.id={env_id} does not make a gymnasium.Env. {_ONE_AGENT}"
            ) from error
        if not options:
            raise
        raise InputError(f"{env_id} does not take env.options={options}: {error}") from error


def make_gymnasium(settings: GymnasiumSettings, render: bool) -> GymEnv:
    # Given to `make`, a limit replaces the registered one, so it can lengthen episodes too.
    limit = {"max_episode_steps": settings.time_limit} if settings.time_limit else {}
    return _make(settings.id, render, settings.options | limit)


def vector_maker(settings: GymnasiumSettings) -> Callable[[int], gym.vector.VectorEnv]:
    with closing(make_gymnasium(settings, render=False)) as env:
        spec = gym.registry.get(env.spec.id) if env.spec else None
    if spec is None or spec.vector_entry_point is None:
        raise InputError(
            f"env.vectorized is set, but {settings.id} is not registered with a "
            "vector_entry_point. Remove the key; env.workers shares copies among processes."
        )
    limit = {"max_episode_steps": settings.time_limit} if settings.time_limit else {}
    options: dict[str, Any] = settings.options | limit
    return lambda count: gym.make_vec(spec.id, count, "vector_entry_point", **deepcopy(options))


class _GoalReached(gym.Wrapper[Any, Any, Any, Any]):
    """MiniGrid pays only for a task that is done."""

    def step(self, action: Any) -> Stepped:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        success = terminated and float(reward) > 0
        return observation, reward, terminated, truncated, {"success": success}


def _minigrid(settings: MiniGridPixelSettings, render: bool, view: str) -> GymEnv:
    theirs = _package("minigrid.wrappers", "MiniGrid", "minigrid")
    env = _make(settings.id, render, settings.options | {"agent_view_size": settings.view})
    env = _GoalReached(theirs.ImgObsWrapper(getattr(theirs, view)(env)))
    if settings.moves_only:
        env.action_space = spaces.Discrete(3)
    return env


def make_minigrid_pixel(settings: MiniGridPixelSettings, render: bool) -> GymEnv:
    return _minigrid(settings, render, "RGBImgPartialObsWrapper")


def make_minigrid_onehot(settings: MiniGridPixelSettings, render: bool) -> GymEnv:
    env = wrappers.FlattenObservation(_minigrid(settings, render, "OneHotPartialObsWrapper"))
    # MiniGrid declares these flags as 0 to 255, which would have them scaled.
    env.observation_space = spaces.Box(0, 1, env.observation_space.shape, np.uint8)
    return env


def make_popgym(settings: PopGymSettings, render: bool) -> GymEnv:
    theirs = _package("popgym.wrappers", "POPGym", "popgym")
    env = _make(settings.id, False, settings.options)
    if settings.previous_action:
        env = theirs.PreviousAction(env.unwrapped)
    return wrappers.FlattenObservation(env)


class _MemoryGym(gym.Wrapper[Any, Any, Any, Any]):
    """Resets with the recipe's parameters, and numbers multi-discrete actions row by row."""

    def __init__(self, env: GymEnv, parameters: dict[str, Any]) -> None:
        super().__init__(env)
        defaults = env.unwrapped.default_reset_parameters  # type: ignore[attr-defined]
        if unknown := sorted(parameters.keys() - defaults.keys()):
            raise InputError(
                f"env.options.{unknown[0]} is not a parameter of this task, which has: "
                f"{', '.join(defaults)}."
            )
        self._parameters, self._steps = defaults | parameters, 0
        self._counts = getattr(env.action_space, "nvec", None)
        if self._counts is not None:
            self.action_space = spaces.Discrete(int(self._counts.prod()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self.env.reset(seed=seed, options=self._parameters)

    def step(self, action: Any) -> Stepped:
        if self._counts is not None:
            action = np.array(np.unravel_index(action, self._counts))
        observation, reward, ended, _, info = self.env.step(action)
        self._steps += 1
        if info.get("success") and "reward_command_failure" in self._parameters:
            # Mortar Mayhem calls it a success to get to the last command, even if that one fails.
            keys = ("reward_command_failure", "reward_episode_success")
            info["success"] = int(float(reward) > sum(self._parameters[key] for key in keys))
        # Memory Gym reports its time limit as a true end.
        late = self._steps == self._parameters.get("max_steps") and not info.get("success")
        return observation, reward, ended and not late, ended and late, info

    def close(self) -> None:
        """Memory Gym's own would shut down pygame, under all other copies too."""


def make_memory_gym(settings: MemoryGymSettings, render: bool) -> GymEnv:
    # It starts all of pygame, which complains at length on a machine without a sound card.
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    then = " && pip install --no-deps memory-gym==1.0.2"
    _package("memory_gym", "Memory Gym", "memory-gym", then)
    return _MemoryGym(_make(settings.id, render, {}), settings.options)


class _Reseeded(gym.Env[Any, Any]):
    """A simulator of 64×64 images that takes its seed only when it is created."""

    observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    simulator: Any = None

    def create(self, seed: int) -> Any:
        raise NotImplementedError

    def start(self) -> np.ndarray:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None or self.simulator is None:
            self.close()
            self.simulator = self.create(seed or 0)
        return self.start(), {}

    def close(self) -> None:
        if self.simulator is not None:
            self.simulator.close()
            self.simulator = None


class _MemoryMaze(_Reseeded):
    action_space = spaces.Discrete(6)

    def __init__(self, size: int) -> None:
        tasks = _package("memory_maze.tasks", "Memory Maze", "memory-maze")
        self._task = getattr(tasks, f"memory_maze_{size}x{size}")

    def create(self, seed: int) -> Any:
        return self._task(image_only_obs=True, seed=seed)

    def start(self) -> np.ndarray:
        return np.asarray(self.simulator.reset().observation)

    def step(self, action: Any) -> Stepped:
        step = self.simulator.step(action)
        terminated = step.last() and step.discount == 0
        return step.observation, step.reward, terminated, step.last() and not terminated, {}


def make_memory_maze(settings: MemoryMazeSettings, render: bool) -> GymEnv:
    return _MemoryMaze(settings.size)


class _Procgen(_Reseeded):
    """A pool of one. It is reset before its next step, so EnvPool's own late reset never comes."""

    action_space = spaces.Discrete(15)

    def __init__(self, settings: ProcgenSettings) -> None:
        self._envpool = _package("envpool", "Procgen", "procgen")
        self._settings = settings
        games = importlib.import_module("envpool.procgen.registration")
        known = [
            f"{game.capitalize()}{games.distribution[mode]}-v0"
            for game, _, modes in games.procgen_game_config
            for mode in modes
        ]
        if settings.id not in known:
            raise InputError(f"env.id={settings.id} is not one of Procgen's: {', '.join(known)}.")
        try:
            self._envpool.make_spec(settings.id)
        except ImportError as error:
            raise InputError(str(error)) from error

    def create(self, seed: int) -> Any:
        return self._envpool.make_gymnasium(
            self._settings.id,
            num_envs=1,
            seed=seed,
            channel_first=False,
            num_levels=self._settings.levels,
        )

    def start(self) -> np.ndarray:
        return np.asarray(self.simulator.reset()[0][0])

    def step(self, action: Any) -> Stepped:
        actions = np.array([action], np.int32)
        observation, reward, terminated, truncated, _ = self.simulator.step(actions)
        return observation[0], reward[0], terminated[0], truncated[0], {}


def make_procgen(settings: ProcgenSettings, render: bool) -> GymEnv:
    return _Procgen(settings)
