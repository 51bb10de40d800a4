"""The training loop that every method runs in."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from itertools import repeat

import jax
import numpy as np

from sparring.common.errors import TerminatedError
from sparring.common.prefetch import Prefetcher
from sparring.common.seeds import Seed
from sparring.learner import devices, weights
from sparring.learner.hooks import Hooks
from sparring.learner.metrics import DivergedError, MetricsLog, Row
from sparring.learner.profiling import Profiler
from sparring.learner.programs import compiling_in_turn
from sparring.learner.sharded import ShardedTrainer, Stacked
from sparring.learner.snapshots import Snapshot
from sparring.learner.state import State, Tree
from sparring.learner.trainer import Trainer
from sparring.recipe.sections.training import Train
from sparring.reporting import events

PREFETCH = 4
_STEPS_BETWEEN_VOTES = 8
_RENAMED = {"carry/kept": "carry/learner_state"}
"""Today's names of the arrays that release 0.1 put in a snapshot."""


@dataclass(frozen=True)
class Trained:
    """The result of a stage's updates. `carry` is given only if the trainer logs episodes."""

    state: State
    rows: list[Row]
    resumed_at: int
    devices: int
    profile: dict[str, bytes]
    carry: Tree


class Loop:
    """Makes `train.steps` updates to a state that has had `count`, or goes on from a snapshot."""

    def __init__(
        self, trainer: Trainer, train: Train, state: State, count: int, seed: Seed, hooks: Hooks
    ) -> None:
        self._trainer, self._train, self._count, self._hooks = trainer, train, count, hooks
        mesh = devices.training_mesh(train, trainer.useful_devices)
        self._sharded = ShardedTrainer(trainer, train, mesh, state, seed)
        self._acts_on = devices.spare_device(mesh) if trainer.overlaps else None
        idle = jax.device_count() - mesh.size - (self._acts_on is not None)
        if idle and not train.devices and jax.default_backend() != "cpu":
            events.warn(
                f"Training leaves {idle} of {jax.device_count()} accelerators idle, since its "
                "batch is too small for them or does not divide. train.devices sets the number."
            )
        carry = None
        if snapshot := hooks.snapshots.latest():
            like = {"state": state, "carry": self._sharded.carry_shapes}
            arrays = {_RENAMED.get(name, name): array for name, array in snapshot.arrays.items()}
            saved = weights.unflatten(arrays, like, "The stage's last checkpoint")
            state, carry = saved["state"], saved["carry"]
        self._first = snapshot.step if snapshot else 0
        self._log = MetricsLog(
            snapshot.rows if snapshot else [], train.batch_size * trainer.steps_per_row, hooks.log
        )
        self.state, self.carry = self._sharded.place(state, carry)
        self._unread: deque[tuple[range, Stacked]] = deque()
        self._saved_at = hooks.clock()

    def run(self) -> Trained:
        train, log, sharded = self._train, self._log, self._sharded
        profiler = Profiler(self._first, train.steps) if train.profile else None
        with ExitStack() as stack:
            # The snapshot is finished after a failure too: it may be the last good state.
            stack.callback(self._hooks.snapshots.wait)
            batches = stack.enter_context(closing(self._batches()))
            for steps in self._calls():
                step, count = steps.start, self._count + steps.start
                if profiler:
                    profiler.before(step, self.state)
                with log.timer("data"):
                    batch = next(batches)
                turn = compiling_in_turn("update", self._trainer.program)
                with log.timer("update"), turn if step == self._first else nullcontext():
                    self.state, self.carry, metrics = sharded.advance(
                        self.state, self.carry, batch, steps, count
                    )
                self._unread.append((steps, metrics))
                # One update stays in flight, so the devices work while the host prepares the next.
                # Not if the host needs its result: a row's time would then be another update's.
                waits = self._trainer.on_host and self._acts_on is None
                self._read_metrics(leave=0 if waits else 1)
                if steps.stop < train.steps:
                    self._save_or_stop(steps.stop)
            batches.close()
            return self._finish(profiler)

    def _calls(self) -> Iterator[range]:
        """The updates of each call. No call reaches into the next row, whose time it would take."""
        train, step = self._train, self._first
        most = 1 if train.profile else self._trainer.updates_per_call
        while step < train.steps:
            ends = [(step // every + 1) * every for every in (most, train.log_every)]
            end = step + 1 if step == self._first else min(*ends, train.steps)
            yield range(step, end)
            step = end

    def _finish(self, profiler: Profiler | None) -> Trained:
        train, log = self._train, self._log
        self._read_metrics(leave=0)
        state = self._sharded.to_host(self.state)
        _require_finite(state.params, self._count + train.steps)
        with log.timer("validation"):
            validation = self._trainer.validate(state)
        with log.timer("saving"):
            self._hooks.snapshots.wait()
        log.flush(self._count + train.steps, validation)
        profile = profiler.finish() if profiler else {}
        carry = self._sharded.to_host(self.carry) if self._trainer.logs_episodes else None
        return Trained(state, log.rows, self._first, self._sharded.mesh.size, profile, carry)

    def _read_metrics(self, leave: int) -> None:
        while len(self._unread) > leave:
            steps, metrics = self._unread.popleft()
            with self._log.timer("update"):
                rows = metrics.read()
            for step, values in zip(steps, rows, strict=False):
                count = self._count + step
                self._log.add(count, values)
                if count == 0:
                    self._log.flush(0)  # The curves begin with the untrained agent.
                elif (step + 1) % self._train.log_every == 0 and step + 1 < self._train.steps:
                    self._log.flush(count + 1)
                self._hooks.progress(step + 1, self._train.steps)

    def _batches(self) -> Generator[Tree, None, None]:
        def load(step: int, state: State | None = None) -> Tree:
            return self._sharded.place_batch(self._trainer.batch(step, self._sharded.rows, state))

        steps = range(self._first, self._train.steps)
        if self._acts_on is not None:
            # The lag is exactly one update, so no result depends on which side finishes first.
            older = self._copy_for_acting()
            for step in steps:
                batch, older = load(step, older), self._copy_for_acting()
                yield batch
        elif self._trainer.on_host:
            for step in steps:
                yield load(step, self._sharded.on_one_device(self.state))
        elif (first := load(steps[0])) is None:
            yield from repeat(None)
        else:
            yield first
            with closing(Prefetcher("input")) as ahead:
                for index in range(1, len(steps)):
                    yield ahead.fetch(load, steps[index : index + PREFETCH + 1])

    def _copy_for_acting(self) -> State:
        params = self._sharded.on_one_device(self.state).params
        return State(jax.device_put(params, self._acts_on, may_alias=False), None)

    def _save_or_stop(self, done: int) -> None:
        hooks = self._hooks
        due = hooks.clock() - self._saved_at >= self._train.checkpoint_seconds
        stop = hooks.should_stop()
        if jax.process_count() > 1:
            # Saving gathers arrays from all hosts, so all must decide alike.
            if done % _STEPS_BETWEEN_VOTES:
                return
            from jax.experimental.multihost_utils import process_allgather

            due, stop = process_allgather(np.array([due, stop])).any(axis=0)
        if (due or stop) and not self._trainer.on_host:
            self._save(done)
        if stop:
            hooks.snapshots.wait()
            kept = "starts it again" if self._trainer.on_host else "goes on from there"
            raise TerminatedError(
                f"Training was stopped after {done} of {self._train.steps} updates; "
                f"the next attempt {kept}."
            )

    def _save(self, done: int) -> None:
        self._read_metrics(leave=0)
        self._log.flush(self._count + done)
        with self._log.timer("saving"):
            saved = self._sharded.to_host({"state": self.state, "carry": self.carry})
            _require_finite(saved["state"].params, self._count + done)
            if jax.process_index() == 0:
                arrays = weights.flatten(saved)
                self._hooks.snapshots.save(Snapshot(done, arrays, list(self._log.rows)))
        self._saved_at = self._hooks.clock()


def _require_finite(params: Tree, count: int) -> None:
    if name := weights.first_non_finite(params):
        raise DivergedError(f"the parameter {name} was not finite after {count} updates")
