"""What a method gives the shared training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from sparring.learner.programs import Program
from sparring.learner.state import State, Tree

Metrics = dict[str, jax.Array]
"""Scalars. Those named `loss` or `*_loss` must be finite, and appear in the generations table.
In any other, NaN means "nothing to report in this update"."""
Numbers = Mapping[str, Any]
"""Numeric settings by name, as scalars."""


class Step(NamedTuple):
    """What an update knows besides its data."""

    key: jax.Array
    """A random key that depends on the seed, the generation and the update alone."""
    count: jax.Array  # type: ignore[assignment]
    """[], the updates that the line has made before this one."""
    numbers: Numbers = {}
    """The `numbers` of the trainer or the learner, as arrays."""
    stored: Tree = None
    """What `Trainer.stored` gave."""


class Trainer(ABC):
    """One generation's updates.

    The loop compiles `update` with `jax.jit` over a mesh. Every leaf of a batch, and of a carry,
    has `train.batch_size` rows on its first axis and is split over the devices along it; a scalar
    is copied to all. So `update` is written as if for one device.
    """

    replay_size = 0
    """How many transitions the batches are drawn from."""

    details: Mapping[str, Any] = {}
    """More for the checkpoint's summary, which the next generation has as `parent_summary`."""

    steps_per_row = 1
    """How many environment steps one row of a batch holds."""

    untrained: tuple[str, ...] = ()
    """Entries of `State.params`, such as statistics, that parameter transforms leave alone."""

    on_host = False
    """True if `batch` steps environments on the host with the current parameters.

    Such batches are not prefetched, and since the environments cannot be stored, an interrupted
    stage starts again from its parent's checkpoint.
    """

    overlaps = False
    """True if such a batch may be made with the parameters from before the last update.

    Where a device is spare, `batch` then gets those alone, on it, while the update still runs.
    """

    useful_devices: int | None = None
    """Set this if more devices would slow the update. `train.devices` overrides it."""

    updates_per_call = 1
    """A power of two. Raise it if `batch` gives None, and an update takes little longer than
    calling it. `update` must then keep the types of the state and the carry."""

    logs_episodes = False
    """True if `segment` gives steps for the line's episode log."""

    program: Program = None
    """Trainers with equal programs share one compiled `begin` and `update` within a process."""

    compiler_options: Mapping[str, Any] = {}
    """What XLA is told when it compiles `update`."""

    turns = 1
    """For `sparring estimate`: how often a loop in `update` goes round, if a value decides that."""

    ways_to_shrink: tuple[str, ...] = ()
    """For `sparring estimate`: more ways to save memory, such as `lower replay.megabytes`."""

    def numbers(self) -> dict[str, float]:
        """Settings that `update` reads from `step.numbers`, so a change compiles nothing anew."""
        return {}

    def stored(self, state: State, rows: range) -> Tree:
        """These rows of NumPy arrays that stay on the devices, and that no snapshot holds."""
        return None

    def most_stored(self, state: State, rows: range) -> Tree:
        """For `sparring estimate`, which has no data: what `stored` may give, or its shapes."""
        return self.stored(state, rows)

    def begin(self, state: State, key: jax.Array) -> Tree:
        """The carry at the start of the stage, such as environment states. Compiled."""
        return None

    def batch(self, step: int, rows: range, state: State | None) -> Tree:
        """These rows of the stage's `step`-th batch, as NumPy arrays.

        The answer depends on the arguments and the seed alone, so the step number is the whole
        data position. Calls come in rising order. `state` is given only if `on_host`, with its
        `params` and `extra` on one device. A trainer whose `update` gathers its own data answers
        None, and is not asked again.
        """
        return None

    @abstractmethod
    def update(
        self, state: State, carry: Tree, batch: Tree, step: Step
    ) -> tuple[State, Tree, Metrics]:
        """Pure: one update, which returns the next state, the next carry and scalar metrics.

        `carry` starts as what `begin` gave, and `batch` is what `batch` gave.
        """

    def validate(self, state: State) -> dict[str, float]:
        """Measurements on held-out data at the end of the stage, given a copy on the host."""
        return {}

    def segment(self, carry: Tree) -> Any:
        """The `Segment` of the steps that the stage took, from a copy of its last carry."""
        return None

    def close(self) -> None:  # noqa: B027 - most trainers hold nothing
        """Releases environments and files, also after a failure."""
