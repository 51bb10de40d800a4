"""An environment's own vector entry point, which steps all copies in one call."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from sparring.common.errors import InputError
from sparring.envs.base import Observation, Transition, VectorEnv
from sparring.envs.host import observations
from sparring.envs.host.batches import blaming, checked_start, checked_step, write_row
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.host.observations import MisfitError, map_parts, shown
from sparring.envs.meter import current_meter

MakeVector = Callable[[int], gym.vector.VectorEnv]


class OwnVectorEnv(VectorEnv):
    """For training alone: all copies draw from one seed."""

    def __init__(
        self, make: MakeVector, count: int, label: str, interface: GymnasiumInterface
    ) -> None:
        self._label, self._interface, self._count = label, interface, count
        with blaming(label):
            self._envs = make(count)
        self._mode = AutoresetMode(
            self._envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        )
        if self._envs.single_action_space != interface.action_space:
            raise InputError(
                f"The vector entry point of {label} acts in {self._envs.single_action_space}, but "
                f"one copy in {interface.action_space}. Set env.vectorized=false."
            )
        self._idle = np.zeros(count, bool)

    def reset(self, seeds: Sequence[int]) -> Observation:
        self._idle = np.zeros(self._count, bool)
        with blaming(self._label):
            rows = self._rows(self._envs.reset(seed=seeds[0])[0])
        return checked_start(self._interface, self._label, rows)

    def idle(self) -> np.ndarray | None:
        return self._idle

    def step(self, chosen: np.ndarray) -> Transition:
        current_meter().spend(self._count)
        with blaming(self._label):
            seen, reward, terminated, truncated, info = self._envs.step(
                self._interface.from_agent(chosen)
            )
            rows = final = self._rows(seen)
            reward = self._column("reward", reward, np.float32)
            terminated = self._column("terminated", terminated, bool)
            truncated = self._column("truncated", truncated, bool)
            ended = terminated | truncated
            acts_next = np.ones_like(ended)
            if self._mode == AutoresetMode.NEXT_STEP:
                # The step that only resets a copy is passed on as an episode of its own.
                terminated, self._idle, acts_next = terminated | self._idle, ended, ~ended
                rows = map_parts(np.copy, final)
                for part in observations.leaves(rows):
                    # Its action is ignored, but it passes through the networks.
                    part[ended] = np.nan_to_num(part[ended], posinf=0, neginf=0)
            elif ended.any() and self._mode == AutoresetMode.SAME_STEP:
                final, info = map_parts(np.copy, rows), info | info.get("final_info", {})
                for row in np.flatnonzero(ended).tolist():
                    write_row(self._interface.parts, final, row, info["final_obs"][row])
            elif ended.any():
                rows = self._rows(self._envs.reset(options={"reset_mask": ended})[0])
            success = np.full(self._count, np.nan, np.float32)
            for name in {"is_success", "success"} & info.keys():
                np.copyto(success, info[name], "unsafe", info.get(f"_{name}", True))
        step = Transition(rows, final, reward, terminated, truncated, success)
        return checked_step(self._interface, self._label, step, acts_next)

    def close(self) -> None:
        self._envs.close()

    def _column(self, name: str, values: Any, dtype: Any) -> np.ndarray:
        given = np.asarray(values)
        numbers = given.size == self._count and given.dtype.kind in "biuf"
        if not numbers or (dtype is bool and (given != given.astype(bool)).any()):
            expected = "flag" if dtype is bool else "number"
            raise MisfitError(f"{name} is {shown(values)}, and not one {expected} for each copy")
        return given.astype(dtype).reshape(self._count)

    def _rows(self, seen: Any) -> Observation:
        return map_parts(
            lambda part: part.read(seen, (self._count,)).astype(part.dtype),
            self._interface.parts,
        )
