"""Copies of a Gymnasium environment in this process."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from sparring.common.errors import SparringError
from sparring.envs.base import (
    BadValueError,
    CrashError,
    Observation,
    Transition,
    VectorEnv,
    describe_crash,
)
from sparring.envs.host.actions import for_each_copy
from sparring.envs.host.counting import StepCounter
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.host.observations import MisfitError, empty_rows, map_parts
from sparring.envs.host.returns import checked_reset, checked_return

Make = Callable[[], gym.Env[Any, Any]]


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Names the environment, and the line in it, in whatever it raises."""
    try:
        yield
    except SparringError:
        raise
    except MisfitError as error:
        raise BadValueError(f"In the environment {label}, {error}.") from None
    except Exception as error:
        raise CrashError(f"The environment {label} {describe_crash(error)}") from error


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The single numbers of an `info`. A nested one is named like `episode.r`."""
    found: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{key}.")
        elif isinstance(value, Real | np.bool_):
            found[f"{prefix}{key}"] = float(value)
        elif getattr(value, "size", 0) == 1 and value.dtype.kind in "biuf":
            found[f"{prefix}{key}"] = float(value.item())
    return found


def write_row(parts: Any, rows: Observation, row: int, observation: Any) -> None:
    """Copies, since an environment may write its next observation over its last."""
    if isinstance(parts, dict):
        for key, part in parts.items():
            write_row(part, rows[key], row, observation)
    else:
        rows[row] = parts.read(observation)


def _require_sound(label: str, fault: str | None) -> None:
    if fault:
        raise BadValueError(f"In the environment {label}, {fault}.")


def _chosen(rows: Observation, which: np.ndarray) -> Observation:
    return rows if which.all() else map_parts(lambda part: part[which], rows)


def checked_start(interface: GymnasiumInterface, label: str, rows: Observation) -> Observation:
    _require_sound(label, interface.fault(rows))
    return interface.to_agent(rows)


def checked_step(
    interface: GymnasiumInterface, label: str, step: Transition, acts_next: np.ndarray
) -> Transition:
    """Encodes a step's observations, and refuses what would be acted on or learnt from in vain."""
    if not np.isfinite(step.reward).all():
        paid = step.reward[~np.isfinite(step.reward)][0]
        raise BadValueError(f"The environment {label} paid a reward that is not finite: {paid}.")
    if acts_next.any():
        _require_sound(label, interface.fault(_chosen(step.observation, acts_next)))
    if (truncated := step.truncated & ~step.terminated).any():
        _require_sound(label, interface.value_fault(_chosen(step.final_observation, truncated)))
    final = observation = interface.to_agent(step.observation)
    if step.final_observation is not step.observation:
        final = interface.to_agent(step.final_observation)
    return Transition(observation, final, step.reward, step.terminated, truncated, step.success)


class LocalVectorEnv(VectorEnv):
    """Not Gymnasium's `SyncVectorEnv`, which fails on an `info` whose entries vary in type."""

    def __init__(self, make: Make, count: int, label: str, interface: GymnasiumInterface) -> None:
        self._label, self._interface = label, interface
        self.counter = StepCounter()
        with blaming(label):
            self._envs = [self.counter.watching(make()) for _ in range(count)]
        self._restarts, self._live = True, np.ones(count, bool)
        self._infos: dict[int, dict[str, Any]] = {}

    def stop_at_ends(self) -> None:
        self._restarts = False

    def use(self, interface: Any) -> None:
        self._interface = interface

    def step_only(self, rows: np.ndarray) -> None:
        """The other copies stand still until the next `reset`."""
        self._live &= rows

    def reset(self, seeds: Sequence[int]) -> Observation:
        parts, self._live[:] = self._interface.parts, True
        rows = empty_rows(parts, len(self._envs))
        with blaming(self._label):
            for row, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
                write_row(parts, rows, row, checked_reset(env.reset(seed=seed))[0])
        return checked_start(self._interface, self._label, rows)

    def step(self, actions: np.ndarray) -> Transition:
        self.counter.pay(int(self._live.sum()))
        parts, count = self._interface.parts, len(self._envs)
        own = for_each_copy(
            self._interface.action_space, self._interface.from_agent(actions), count
        )
        rows = final = empty_rows(parts, count)
        reward, success = np.zeros(count, np.float32), np.full(count, np.nan, np.float32)
        terminated, truncated = np.zeros((2, count), bool)
        self._infos = infos = {}
        with blaming(self._label):
            for row in np.flatnonzero(self._live).tolist():
                stepped = checked_return(self._envs[row].step(own[row]))
                seen, reward[row], terminated[row], truncated[row], info = stepped
                write_row(parts, final, row, seen)
                if info:
                    infos[row] = info
                    if (found := info.get("success", info.get("is_success"))) is not None:
                        success[row] = float(found)
            ended = terminated | truncated
            if not self._restarts:
                self._live &= ~ended
            elif ended.any():
                rows = map_parts(np.copy, final)
                for row in np.flatnonzero(ended).tolist():
                    write_row(parts, rows, row, checked_reset(self._envs[row].reset())[0])
        step = Transition(rows, final, reward, terminated, truncated, success)
        return checked_step(self._interface, self._label, step, self._live)

    def info(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        found = {key: np.full(len(self._envs), np.nan) for key in keys}
        for row, info in self._infos.items():
            for key, value in numbers_in(info).items():
                if key in found:
                    found[key][row] = np.inf if math.isnan(value) else value
        return found

    def picture(self) -> np.ndarray | None:
        first = self._envs[0]
        if first.render_mode != "rgb_array":
            return None
        # Drawing often needs a package that stepping does not; the observation is shown then.
        with blaming(self._label), suppress(gym.error.DependencyNotInstalled):
            return np.array(first.render(), np.uint8)
        return None

    def close(self) -> None:
        for env in self._envs:
            env.close()
