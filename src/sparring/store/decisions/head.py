"""The log's head, which names its pages and keeps its counts, and reading settled rows."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from sparring.store.decisions.rows import log_key, unpack
from sparring.store.line import Line
from sparring.store.objects import MissingError
from sparring.store.records.checksummed_json import Document
from sparring.store.store import DamagedError

HEAD, COPY = "head", "head-copy"
_WRITE_SECONDS = 10


class Page(Document):
    """Rows of one day (UTC) in one object, which never changes."""

    name: str
    first: float
    last: float
    """The times of its oldest and newest decisions."""
    size: int
    """Before compression."""
    end: int
    """The position after its last row, or 0 if its rows are not settled."""
    episodes: int = 0
    """Those that begin in it, if it is settled."""

    @classmethod
    def of(cls, name: str, rows: np.ndarray) -> "Page":
        times, settled = rows["time"], "position" in (rows.dtype.names or ())
        return cls(
            name=name,
            first=float(times.min()),
            last=float(times.max()),
            size=rows.nbytes,
            end=int(rows["position"][-1]) + 1 if settled else 0,
            episodes=int((rows["step"] == 0).sum()) if settled else 0,
        )


class Replica(Document):
    """What the newest segment of a replica said."""

    number: int
    through: float
    """All that it took before this time is in the log."""
    beat: float
    dropped: int
    closed: bool
    host: str
    pid: int
    skipped: list[int] = []
    """Lower numbers that have not been seen."""
    doubted: float | None = None
    """When another process first reached the store while this one's next segment was overdue."""

    @property
    def overdue(self) -> float:
        return self.through + 2 * self.beat + _WRITE_SECONDS


class Counts(Document):
    """Of the whole log, whatever has been deleted since."""

    decisions: int = 0
    rewards: int = 0
    """Those that came in time, one for each decision."""
    missing: int = 0
    """Decisions that were settled without a reward."""
    late: int = 0
    repeated: int = 0
    unmatched: int = 0
    """Rewards in time whose decision is lost, or was already settled."""
    dropped: int = 0
    """Decisions and rewards that a full buffer had no room for."""
    damaged: int = 0
    """Segments and pages that were set aside."""


class Head(Document):
    counts: Counts = Counts()
    end: int = 0
    """How many rows have been settled: the cursor of a reader that has seen them all."""
    newest_decision: float | None = None
    """Its time, whether it is settled or not."""
    pages: list[Page] = []
    waiting: list[Page] = []
    unsettled: str | None = None
    """The name of the object with the rewards and episodes that are still open."""
    expected: int = 0
    """How many of those rewards are counted, since their decisions are still waiting."""
    replicas: dict[str, Replica] = {}
    shapes: dict[str, list[int]] = {}
    gaps: list[tuple[float, float]] = []
    """Recent stretches of time from which decisions are known to be lost."""

    @property
    def shapes_kept(self) -> dict[str, list[int]]:
        """The columns that new rows must have. A log that keeps no row takes any."""
        return self.shapes if self.pages or self.waiting else {}

    def names(self) -> set[str]:
        """Of all the objects that it needs."""
        pages = {page.name for page in (*self.pages, *self.waiting)}
        return pages | ({self.unsettled} if self.unsettled else set())


def find_head(line: Line) -> Head:
    """As the last `settle` left it. A head that is damaged or lost is read from its copy."""
    store, damage = line.store, None
    for name in (HEAD, COPY):
        try:
            with suppress(MissingError):
                return store.load(log_key(line, name), Head)[0]
        except DamagedError as error:
            damage, store.passed_over[error.key] = error, str(error)
    if damage:
        raise damage
    return Head()


def read(line: Line, cursor: int = 0, end: int | None = None) -> Iterator[np.ndarray]:
    """The settled rows from position `cursor` on, a page at a time and never an empty one.

    Rows that retention has deleted are left out, and so are damaged pages, which the store's
    `passed_over` then names.
    """
    head = find_head(line)
    end = head.end if end is None else end
    while cursor < end and (page := next((p for p in head.pages if p.end > cursor), None)):
        key, rows = log_key(line, page.name), None
        with line.store.skip_damaged():
            try:
                rows = unpack(line.store, key)[1][0]
            except MissingError as error:
                if page.name not in (head := find_head(line)).names():
                    continue  # It has just been merged into a larger one.
                raise line.store.damage(key, "is missing") from error
        if rows is not None:
            low, high = np.searchsorted(rows["position"], [cursor, end])
            if low < high:
                yield rows[low:high]
        cursor = page.end
