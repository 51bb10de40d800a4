"""Copies of a Gymnasium environment in other processes, which are replaced when they die."""

import multiprocessing
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from operator import itemgetter
from typing import Any

import numpy as np

from sparring.common import pulse
from sparring.common.errors import SparringError
from sparring.common.seeds import Seed
from sparring.envs.base import BadValueError, CrashError, Observation, Transition, VectorEnv
from sparring.envs.host.batches import LocalVectorEnv, Make
from sparring.envs.host.interface import GymnasiumInterface
from sparring.envs.host.observations import leaves, map_parts
from sparring.envs.meter import CutShortError, Meter, OutOfStepsError, current_meter

_CLOSE_SECONDS = 5
_MOST_DEATHS = 5
"""In a row. A process that ends an episode, or takes `_HEALTHY_STEPS`, begins the count anew."""
_HEALTHY_STEPS = 1000
_DEATHS_AT_A_STEP = 3
"""So many, at one step of the same episodes, are no accident."""


class _DeathError(CrashError):
    """A worker has gone without an answer."""


class _Relay(Meter):
    """A worker's meter, which turns to its parent's."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe, self.credit = pipe, 0

    def pay_further(self) -> None:
        """For a step that a wrapper adds. The parent is asked once its advance is used up."""
        if self.credit:
            self.credit -= 1
        else:
            self._pipe.send(None)
            if refusal := self._pipe.recv():
                raise refusal

    def note_doubt(self, text: str) -> None:
        self._pipe.send(text)


def _serve(pipe: Connection, *arguments: Any) -> None:
    """A worker. It ends when the other end of the pipe closes, so it never outlives its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        try:
            batch = LocalVectorEnv(*arguments)
        except SparringError as error:
            while True:
                pipe.recv()
                pipe.send((error, 0))
        meter = _Relay(pipe)
        batch.counter.pay_further = meter.pay_further
        with closing(batch), meter.counting():
            while True:
                method, given, meter.credit = pipe.recv()
                try:
                    answer = getattr(batch, method)(*given)
                except SparringError as error:
                    answer = error
                pipe.send((answer, batch.counter.further))
                batch.counter.further = 0


class _Worker:
    """Some of the copies, and whichever process holds them now."""

    def __init__(self, make: Make, count: int, label: str, interface: GymnasiumInterface) -> None:
        self._arguments, self._label, self._count = (make, count, label, interface), label, count
        self.live, self.lost = np.ones(count, bool), np.zeros(count, bool)
        self._whole = False
        self._credit, self._most_further = 0, Counter[str]()
        self._deaths = self._deaths_in_a_row = self._age = 0
        self._begin([], None)
        self._start()

    def pay_ahead(self, method: str) -> None:
        """For the most steps that its wrappers have yet added, so that it seldom has to ask."""
        if (most := self._most_further[method]) > self._credit:
            current_meter().spend(most - self._credit)
            self._credit = most

    def send(self, method: str, *given: Any) -> None:
        self._tell((method, given, self._credit))

    def answer(self, method: str, *given: Any) -> Any:
        """To what was sent, from a new process if need be."""
        self._whole |= method == "stop_at_ends"
        if method == "use":
            self._arguments = (*self._arguments[:3], given[0])
        self.lost[:] = False
        try:
            found = self._receive(method)
        except _DeathError as death:
            found = self._recover(death, method, given)
        if method == "reset":
            self._begin(given[0], found)
        elif method == "step":
            self._note(given[0], found)
        return found

    def end(self) -> None:
        self.pipe.close()
        self._process.join(_CLOSE_SECONDS)
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        # A fork would inherit locks that JAX's threads hold.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()

    def _begin(self, seeds: Sequence[int], first: Observation) -> None:
        self._seeds, self._seen, self.live[:] = seeds, first, True
        self._actions: list[Any] = []
        self._returns, self._moved = np.zeros(self._count), self.live.copy()
        self._fatal_steps = Counter[int]()

    def _note(self, actions: Any, step: Transition) -> None:
        self._seen, self._age = step.observation, self._age + 1
        ended = step.terminated | step.truncated
        if self._age >= _HEALTHY_STEPS or (ended & ~self.lost).any():
            self._deaths_in_a_row = 0
        if self._whole:
            self._actions.append(actions)
            self._returns += step.reward
            self._moved, self.live = self.live, self.live & ~ended

    def _call(self, method: str, *given: Any) -> Any:
        self.send(method, *given)
        return self._receive(method)

    def _receive(self, method: str) -> Any:
        """Before its answer, a worker may send a doubt, or None to ask for one more step."""
        while not isinstance(message := self._listen(), tuple):
            if message:
                current_meter().note_doubt(message)
                continue
            try:
                current_meter().spend(1)
                self._tell(None)
            except OutOfStepsError as refusal:
                self._tell(refusal)
        found, further = message
        self._credit = max(self._credit - further, 0)
        self._most_further[method] = max(self._most_further[method], further)
        if isinstance(found, SparringError):
            raise found
        return found

    def _tell(self, message: Any) -> None:
        with suppress(OSError):  # A process that has gone is noticed by `_listen`.
            self.pipe.send(message)

    def _listen(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, OSError) as error:
            self.end()
            self._credit = 0  # It may have taken those steps.
            status = self._process.exitcode
            raise _DeathError(
                f"A process that steps the environment {self._label} died with exit status "
                f"{status}{', which often means that memory ran out' * (status == -9)}."
            ) from error

    def _recover(self, death: _DeathError, method: str, given: tuple[Any, ...]) -> Any:
        if self._whole and method == "step":
            self._fatal_steps[len(self._actions)] += 1
        while True:
            self._deaths, self._deaths_in_a_row = self._deaths + 1, self._deaths_in_a_row + 1
            if self._deaths_in_a_row >= _MOST_DEATHS:
                raise CrashError(f"{death} That has happened {_MOST_DEATHS} times in a row.")
            current_meter().note_death(str(death))
            self._age = 0
            self._start()
            try:
                if self._whole:
                    self._call("stop_at_ends")
                if method in ("reset", "stop_at_ends", "use"):
                    return self._call(method, *given)
                if not self._whole:
                    return self._new_episodes(death, method)
                self._catch_up(death, self.live if method == "step" else self._moved)
            except _DeathError as again:
                death = again
                continue
            if method == "picture":  # Drawing is what may have killed it.
                raise CrashError(str(death))
            if method == "step":
                current_meter().spend(int(self.live.sum()))
            try:
                return self._call(method, *given)
            except _DeathError as again:
                return self._recover(again, method, given)

    def _new_episodes(self, death: _DeathError, method: str) -> Transition:
        """In training. The lost episodes end where they stood, as if by a time limit."""
        if method != "step":
            raise CrashError(str(death))
        seeds = [Seed(seed, "replaced", self._deaths).integer() for seed in self._seeds]
        first = self._call("reset", seeds)
        self.lost[:], zeros = True, np.zeros(self._count, np.float32)
        return Transition(first, self._seen, zeros, ~self.lost, self.lost.copy(), zeros + np.nan)

    def _catch_up(self, death: _DeathError, rows: np.ndarray) -> None:
        """Brings whole episodes back to where they stood, by the same seeds and actions.

        To drop them, or to draw others, would spare an agent the episodes that crash a simulator.
        """
        if self._fatal_steps[len(self._actions)] >= _DEATHS_AT_A_STEP:
            raise BadValueError(
                f"{death} That happens whenever step {len(self._actions) + 1} of one of its "
                "episodes is taken."
            )
        seen, returns = self._call("reset", self._seeds), np.zeros(self._count)
        self._call("step_only", rows)
        live = rows.copy()
        for actions in self._actions:
            current_meter().spend(int(live.sum()))
            step = self._call("step", actions)
            seen, returns = step.observation, returns + step.reward
            live &= ~(step.terminated | step.truncated)
            pulse.beat()
        now, before = (
            [part[rows].tobytes() for part in (*leaves(observation), *rest)]
            for observation, *rest in (
                (seen, returns, live),
                (self._seen, self._returns, self.live),
            )
        )
        if now != before:
            raise CutShortError(
                f"{death} Its episodes cannot be taken up again, since the same seeds and actions "
                "now lead elsewhere. Let the environment draw all chance from the seed of reset()."
            )


class WorkerVectorEnv(VectorEnv):
    """Each process steps several copies. Gymnasium's own pool takes a process for every copy."""

    def __init__(
        self, make: Make, count: int, label: str, interface: GymnasiumInterface, workers: int
    ) -> None:
        self._shares = np.array_split(np.arange(count), min(workers, count))
        self._workers = [_Worker(make, len(share), label, interface) for share in self._shares]

    def reset(self, seeds: Sequence[int]) -> Observation:
        return _join(self._ask("reset", [([seeds[row] for row in rows],) for rows in self._shares]))

    def step(self, actions: np.ndarray) -> Transition:
        current_meter().spend(sum(int(worker.live.sum()) for worker in self._workers))
        shares = [(map_parts(itemgetter(rows), actions),) for rows in self._shares]
        return Transition(*map(_join, zip(*self._ask("step", shares), strict=True)))

    def lost(self) -> np.ndarray:
        return np.concatenate([worker.lost for worker in self._workers])

    def stop_at_ends(self) -> None:
        self._ask("stop_at_ends", [()] * len(self._workers))

    def use(self, interface: Any) -> None:
        self._ask("use", [(interface,)] * len(self._workers))

    def info(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = _join(self._ask("info", [(keys,)] * len(self._workers)))
        return found

    def picture(self) -> np.ndarray | None:
        found: np.ndarray | None = self._ask("picture", [()])[0]
        return found

    def close(self) -> None:
        for worker in self._workers:
            worker.pipe.close()
        for worker in self._workers:
            worker.end()

    def _ask(self, method: str, arguments: list[Any]) -> list[Any]:
        """All answers are read before a failure is raised, so that the copies can be used again."""
        asked = list(zip(self._workers, arguments, strict=False))
        for worker, _ in asked:
            worker.pay_ahead(method)
        for worker, given in asked:
            worker.send(method, *given)
        answers, failures = [], []
        for worker, given in asked:
            try:
                answers.append(worker.answer(method, *given))
            except (BadValueError, CutShortError) as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return answers


def _join(parts: Sequence[Observation]) -> Observation:
    return map_parts(lambda *arrays: np.concatenate(arrays), *parts)
