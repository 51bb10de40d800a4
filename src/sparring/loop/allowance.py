"""Holds all processes of a run, and their retries, to `simulator.max_steps` together."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from sparring.common.retry import retrying
from sparring.envs.meter import Meter
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.objects import MissingError, PreconditionError
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.store import RUNS, Store

_DRAWS = 200
"""A process draws this fraction of the cap at a time, which is the most that a kill can waste."""
_SWAP_SECONDS = 120


class Drawn(Document):
    """The steps that a run's processes have taken, or hold. It lasts as long as the `RunRecord`."""

    recipe: dict[str, str]
    """Only its `name`, by which `prune` tells whose record this is."""
    steps: int = 0

    @staticmethod
    def key(run_id: str) -> str:
        return f"{RUNS}{run_id}.steps.json"


class _Warning(Meter):
    _has_doubted = False

    def note_doubt(self, text: str) -> None:
        if not self._has_doubted:  # Each worker has the same doubt.
            self._has_doubted = True
            events.warn(text)

    def note_death(self, cause: str) -> None:
        super().note_death(cause)
        events.warn(f"{cause} It is replaced (death {self.deaths} in this step).")


class _Capped(_Warning):
    """It stores that steps are drawn before it takes them, so no kill can hide any."""

    def __init__(self, store: Store, run_id: str, recipe: Recipe, ceiling: int) -> None:
        super().__init__()
        self._store, self._key, self._ceiling = store, Drawn.key(run_id), ceiling
        self._nothing, self._held = Drawn(recipe={"name": recipe.name}), 0
        self._block = math.ceil(ceiling / _DRAWS / recipe.train.hosts / recipe.collect.shards)

    def left(self) -> float:
        return min(super().left(), self._held + max(self._ceiling - self._read()[0].steps, 0))

    def give_back(self) -> None:
        if self._held:
            self._draw(-self._held)

    def _covers(self, steps: int) -> bool:
        if self._held < steps:
            self._draw(max(steps - self._held, self._block))
        if covered := self._held >= steps:
            self._held -= steps
        return covered

    def _read(self) -> tuple[Drawn, str | None]:
        try:
            return self._store.load(self._key, Drawn)
        except MissingError:
            return self._nothing, None

    def _draw(self, wanted: int) -> None:
        def attempt() -> None:
            drawn, version = self._read()
            steps = min(wanted, max(self._ceiling - drawn.steps, 0))
            data = seal(drawn.model_copy(update={"steps": drawn.steps + steps}))
            if version is None:
                self._store.objects.create(self._key, data)
            else:
                self._store.objects.replace(self._key, data, version)
            self._held += steps

        retrying(
            lambda error: isinstance(error, PreconditionError),
            seconds=_SWAP_SECONDS,
            first_pause=0.02,
            longest_pause=1,
        )(attempt)


@contextmanager
def metered(store: str, run_id: str, recipe: Recipe, stage: str, offset: int) -> Iterator[None]:
    """For a stage of the run's `offset`-th generation, which leaves each later one an equal share.

    Only training may use those shares: it needs a fixed number of steps, and may be a retry.
    """
    if (cap := recipe.simulator_steps) is None:
        with _Warning().counting():
            yield
        return
    later = 0 if stage == "train" else recipe.generations - 1 - offset
    meter = _Capped(Store.open(store), run_id, recipe, cap - later * (cap // recipe.generations))
    try:
        with meter.counting():
            yield
    finally:
        meter.give_back()
