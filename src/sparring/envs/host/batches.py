"""Copies of a Gymnasium environment, in this process or shared among others."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from sparring.envs.base import Observation, Transition, VectorEnv
from sparring.errors import SparringError

Make = Callable[[], gym.Env[Any, Any]]
_CLOSE_SECONDS = 5


class CrashError(SparringError):
    """An environment raised an exception, or its process died."""


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Names the environment, and the line in it, in whatever it raises."""
    try:
        yield
    except SparringError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise CrashError(
            f"The environment {label} crashed in {Path(frame.filename).name}, line {frame.lineno}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _map(function: Callable[..., Any], *trees: Observation) -> Observation:
    """Workers do without JAX, and so without its trees."""
    if isinstance(trees[0], dict):
        return {key: _map(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)


class LocalVectorEnv(VectorEnv):
    def __init__(self, make: Make, count: int, label: str) -> None:
        self._label = label
        # By default Gymnasium resets in the next step, which adds a step that never happened.
        with blaming(label):
            self._envs = SyncVectorEnv([make] * count, autoreset_mode=AutoresetMode.SAME_STEP)

    def reset(self, seeds: Sequence[int]) -> Observation:
        with blaming(self._label):
            return self._envs.reset(seed=list(seeds))[0]

    def step(self, actions: np.ndarray) -> Transition:
        with blaming(self._label):
            observation, reward, terminated, truncated, info = self._envs.step(actions)
        if not np.isfinite(reward).all():
            raise CrashError(f"The environment {self._label} paid a reward that is not finite.")
        ended = terminated | truncated
        final, success = observation, np.full(len(reward), np.nan, np.float32)
        if ended.any():
            final = _map(np.copy, observation)
            for row in np.flatnonzero(ended):
                _map(
                    lambda rows, one, row=row: np.copyto(rows[row], one),
                    final,
                    info["final_obs"][row],
                )
        for source in (info, info.get("final_info", {})):
            if "success" in source:
                np.copyto(success, source["success"], where=source["_success"])
        truncated &= ~terminated
        return Transition(observation, final, np.float32(reward), terminated, truncated, success)

    def picture(self) -> np.ndarray | None:
        first = self._envs.envs[0]
        if first.render_mode != "rgb_array":
            return None
        # Drawing often needs a package that stepping does not; the observation is shown then.
        with blaming(self._label), suppress(gym.error.DependencyNotInstalled):
            return np.array(first.render(), np.uint8)
        return None

    def close(self) -> None:
        self._envs.close()


def _serve(pipe: Connection, make: Make, count: int, label: str) -> None:
    """A worker. It ends when the other end of the pipe closes, so it never outlives its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        try:
            with closing(LocalVectorEnv(make, count, label)) as batch:
                while True:
                    method, argument = pipe.recv()
                    pipe.send(getattr(batch, method)(argument))
        except SparringError as error:
            pipe.send(error)


class WorkerVectorEnv(VectorEnv):
    """Each process steps several copies. Gymnasium's own pool takes a process for every copy."""

    def __init__(self, make: Make, count: int, label: str, workers: int) -> None:
        self._label = label
        self._shares = np.array_split(np.arange(count), min(workers, count))
        self._workers = []
        # A fork would inherit locks that JAX's threads hold.
        context = multiprocessing.get_context("spawn")
        for share in self._shares:
            ours, theirs = context.Pipe()
            arguments = (theirs, make, len(share), label)
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._workers.append((process, ours))

    def reset(self, seeds: Sequence[int]) -> Observation:
        return _join(self._ask("reset", [[seeds[row] for row in rows] for rows in self._shares]))

    def step(self, actions: np.ndarray) -> Transition:
        answers = self._ask("step", [actions[rows] for rows in self._shares])
        return Transition(*map(_join, zip(*answers, strict=True)))

    def close(self) -> None:
        for _, pipe in self._workers:
            pipe.close()
        for process, _ in self._workers:
            process.join(_CLOSE_SECONDS)
            process.kill()
            process.join()

    def _ask(self, method: str, arguments: list[Any]) -> list[Any]:
        for (_, pipe), argument in zip(self._workers, arguments, strict=True):
            # A worker that has gone is reported below, with its last words if it had any.
            with suppress(ConnectionError):
                pipe.send((method, argument))
        answers = []
        for process, pipe in self._workers:
            try:
                answer = pipe.recv()
            except (EOFError, OSError) as error:
                process.join(_CLOSE_SECONDS)
                raise CrashError(
                    f"A process that steps the environment {self._label} died with exit status "
                    f"{process.exitcode}. A status of -9 often means that memory ran out."
                ) from error
            if isinstance(answer, SparringError):
                raise answer
            answers.append(answer)
        return answers


def _join(parts: Sequence[Observation]) -> Observation:
    return _map(lambda *arrays: np.concatenate(arrays), *parts)
