"""The rows of the decision log that a generation's plan has fixed. This imports no JAX."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from sparring.data.tables import decided
from sparring.data.tables.layout import Layout
from sparring.experience.base import Experience
from sparring.store.decisions.head import read
from sparring.store.line import Line

_LINKS = ("position", "episode", "step", "done", "missing")


class Decisions:
    """Without a `production` section it has no rows."""

    def __init__(self, experience: Experience) -> None:
        own = [each for each in experience.datasets if each.summary.get("reader") == decided.READER]
        self._store, self._dataset = experience.store, own[0] if own else None
        self.stretch = own[0].result(decided.Stretch) if own else decided.Stretch()

    def __len__(self) -> int:
        """The good rows that were ever given to training, with those that have expired since."""
        return self.stretch.steps - self.stretch.held_out

    @cached_property
    def layout(self) -> Layout | None:
        spaces = self._dataset and json.loads(self._store.read(self._dataset, decided.SPACES))
        return decided.layout_of(spaces or None)

    def held_out(self, among: int = sys.maxsize) -> np.ndarray | None:
        """Each episode as far as it had got, or up to its first bad row.

        Those are left out that began before the newest `among` of training's rows.
        """
        if not (pages := list(self._pages(self.stretch.fresh))):
            return None
        rows = np.concatenate(pages)
        drawn, usable = decided.drawn_since(rows, self.stretch.fresh), self._usable(rows)
        trained = rows["position"][usable & ~drawn & (rows["position"] >= self.stretch.fresh)]
        first = trained[-among] if among < len(trained) else 0
        rows = rows[drawn & usable & (rows["position"] >= first)]
        return rows[decided.unbroken(rows["episode"], rows["step"])] if len(rows) else None

    def for_training(self) -> Iterator[np.ndarray]:
        """All the good rows that are not held out, a page at a time, in the order made."""
        held = self._held_positions(self._pages(self.stretch.fresh))
        for rows in self._pages(0):
            yield rows[self._usable(rows) & ~np.isin(rows["position"], held)]

    def newest(self, most: int, among: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Up to `most` steps `among` so many of the newest rows, and the rows that they led to."""
        end, held, pages = self.stretch.end, None, list[np.ndarray]()
        back = max(end - self.stretch.fresh, min(most, among) + self.stretch.held_out, 1)
        while True:
            pages[:0] = self._pages(start := max(self.stretch.end - back, 0), end)
            held = self._held_positions(pages) if held is None else held
            admitted = self._admitted(pages, held)[-among:]
            places, following = _steps(admitted)
            if len(places) >= most or len(admitted) == among or not start:
                return _gathered(lambda: pages, places[-most:], following[-most:])
            end, back = start, back + max(back // 4, 2 * (most - len(places)))

    def sample(self, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray] | None:
        """Like `newest`, from all nights. It reads each page twice, to hold only one at once."""
        held = self._held_positions(self._pages(self.stretch.fresh))
        places, following = _steps(self._admitted(self._pages(0), held))
        drawn = np.sort(rng.choice(len(places), min(most, len(places)), replace=False))
        return _gathered(lambda: self._pages(0), places[drawn], following[drawn])

    def _pages(self, start: int, end: int | None = None) -> Iterator[np.ndarray]:
        end = self.stretch.end if end is None else end
        if self._dataset and start < end:
            yield from read(Line(self._store, self._dataset.line), start, end)

    def _usable(self, rows: np.ndarray) -> np.ndarray:
        return decided.usable(rows, self.layout)

    def _held_positions(self, pages: Iterable[np.ndarray]) -> np.ndarray:
        rows = _links(pages)
        return rows["position"][decided.drawn_since(rows, self.stretch.fresh)]

    def _admitted(self, pages: Iterable[np.ndarray], held: np.ndarray) -> np.ndarray:
        """Of these rows, only those whose reward was lost in an outage are still `missing`."""
        rows = _links(page[list(_LINKS)][self._usable(page)] for page in pages)
        rows["missing"] = decided.in_outages(rows)
        return rows[~np.isin(rows["position"], held)]


def _links(pages: Iterable[np.ndarray]) -> np.ndarray:
    kind = np.dtype(list(zip(_LINKS, ("i8", "u8", "i4", "?", "?"), strict=True)))
    return np.concatenate([np.zeros(0, kind), *(page[list(_LINKS)].astype(kind) for page in pages)])


def _steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that ended or have a next, and of that; a last row's is its own."""
    order, follows = decided.in_episodes(rows["episode"], rows["step"])
    following = np.where(rows["done"], rows["position"], -1)
    following[order[np.flatnonzero(follows) - 1]] = rows["position"][order[follows]]
    following[rows["missing"]] = -1
    return rows["position"][following >= 0], following[following >= 0]


def _gathered(
    pages: Callable[[], Iterable[np.ndarray]], places: np.ndarray, following: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    if not len(places):
        return None
    wanted = np.union1d(places, following)
    rows = np.concatenate([page[np.isin(page["position"], wanted)] for page in pages()])
    there = np.isin(places, rows["position"]) & np.isin(following, rows["position"])
    own, led_to = (np.searchsorted(rows["position"], each[there]) for each in (places, following))
    order = decided.in_episodes(rows["episode"][own], rows["step"][own])[0]
    return rows[own[order]], rows[led_to[order]]
