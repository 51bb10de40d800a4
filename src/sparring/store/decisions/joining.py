"""Settling the log: segments leave the inbox, meet their rewards, and become pages of rows.

Any process may do it at any time. A pass writes new objects, swaps the head to them, and only then
deletes what it has read. So a pass that is killed, or loses to another, changes nothing.
"""

import re
import socket
import uuid
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import psutil

from sparring.common import clock, pulse
from sparring.common.errors import ConflictError
from sparring.store.decisions.head import COPY, HEAD, Counts, Head, Page, Replica, find_head
from sparring.store.decisions.rows import JOINED, REWARD, log_key, pack, table, unpack
from sparring.store.line import Line
from sparring.store.objects import MissingError, ObjectInfo, PreconditionError
from sparring.store.records.checksummed_json import seal
from sparring.store.store import DamagedError

DAY = 86_400
EPISODE_SECONDS = DAY
"""An episode without a decision for this long is over, and its name may begin another."""
PATIENCE_SECONDS = 600
"""How long a silent replica may keep decisions from being settled, while the store is up."""
PAGE_BYTES = 16 << 20
SEGMENT = re.compile(r"/inbox/\d{11}-[0-9a-f]{16}-\d{10}$")

_UNMATCHED_SECONDS, _REPLICA_SECONDS = 7 * DAY, 30 * DAY
_PASS_BYTES, _PASS_SEGMENTS = 32 << 20, 20_000
_MOST_SKIPPED = 16
_TRIES = 20
_EPISODE = np.dtype([("name", "u8"), ("episode", "u8"), ("step", "i4"), ("time", "f8")])


def settle(line: Line, wait: float, default: float) -> Head:
    """Takes in the inbox, and settles the decisions that are more than `wait` seconds old.

    Each gets the first reward that a server took in that time, or else the `default`.
    """
    for _ in range(_TRIES):
        with suppress(PreconditionError):
            now = clock.now()
            listed = line.store.objects.list(log_key(line, "inbox/"))
            inbox = [info for info in listed if SEGMENT.search(info.key)]
            while True:
                sizes = np.cumsum([info.size for info in inbox[:_PASS_SEGMENTS]])
                count = max(int(np.searchsorted(sizes, _PASS_BYTES)), 1)
                taken, inbox = inbox[:count], inbox[count:]
                until = min(now, since_of(inbox[0].key)) if inbox else now
                head = _Pass(line, wait, default).run(taken, until)
                if not inbox:
                    return head
    raise ConflictError(f"Others keep settling the log of '{line.name}'. Try again later.")


def since_of(segment: str) -> int:
    """A segment's name begins with a time that nothing in it is older than."""
    return int(segment.split("/")[-1][:11])


class Change:
    """One swap of the head. It raises `PreconditionError` if another came first."""

    def __init__(self, line: Line) -> None:
        self.line, self.store, self._version = line, line.store, _version(line)
        self.head = find_head(line)
        self.counts = Counter(self.head.counts.model_dump())
        self.gaps = list(self.head.gaps)
        self._written: set[str] = set()
        self._unusable: list[str] = []

    def load(self, key: str) -> tuple[dict[str, Any], list[np.ndarray]] | None:
        """None if it is lost or damaged. It is then counted and set aside."""
        try:
            return unpack(self.store, key)
        except (MissingError, DamagedError) as error:
            was_taken = isinstance(error, MissingError) and SEGMENT.search(key)
            if was_taken or _version(self.line) != self._version:
                raise PreconditionError("Another process has settled the log.") from None
            self.set_aside(key)
            return None

    def set_aside(self, key: str) -> None:
        self._unusable.append(key)

    def rows_of(self, pages: list[Page]) -> list[np.ndarray]:
        loaded = self.store.each(lambda page: self.load(log_key(self.line, page.name)), pages)
        self.lose([page for page, found in zip(pages, loaded, strict=True) if not found])
        return [found[1][0] for found in loaded if found]

    def lose(self, pages: list[Page]) -> None:
        """The steps of settled rows are numbered already, so their loss shows by itself."""
        self.gaps += [(page.first, page.last) for page in pages if not page.end]

    def write(self, *tables: np.ndarray) -> str:
        self._written.add(name := f"pages/{uuid.uuid4().hex}")
        self.store.objects.put(log_key(self.line, name), pack({}, *tables))
        pulse.beat()
        return name

    def appended(self, pages: list[Page], rows: np.ndarray) -> list[Page]:
        """Small pages of one day are merged, each row a few times, so that there are few."""
        pages, merged, size, day = list(pages), list[Page](), rows.nbytes, rows["time"][0] // DAY
        while pages and pages[-1].first // DAY == day and pages[-1].size <= 2 * size:
            if (size := size + pages[-1].size) > PAGE_BYTES:
                break
            merged.insert(0, pages.pop())
        rows = np.concatenate([*self.rows_of(merged), rows])
        most = max(PAGE_BYTES // rows.itemsize, 1)
        for day_rows in np.split(rows, np.flatnonzero(np.diff(rows["time"] // DAY)) + 1):
            for part in np.split(day_rows, range(most, len(day_rows), most)):
                pages.append(Page.of(self.write(part), part))
        return pages

    def commit(self, **fields: Any) -> Head:
        self.counts["damaged"] += len(self._unusable)
        new = self.head.model_copy(
            update=fields | {"counts": Counts(**self.counts), "gaps": self.gaps}
        )
        objects, key = self.store.objects, log_key(self.line, HEAD)
        if new == self.head and not self.store.passed_over.pop(key, None):
            return new
        try:
            if self._version is None:
                objects.create(key, seal(new))
            else:
                objects.replace(key, seal(new), self._version)
        except PreconditionError:
            self._delete(self._written - find_head(self.line).names())
            raise
        objects.put(log_key(self.line, COPY), seal(new))
        for each in self._unusable:
            self.store.set_aside(each)
        self._delete((self.head.names() | self._written) - new.names())
        return new

    def _delete(self, names: set[str]) -> None:
        self.store.each(self.store.objects.delete, [log_key(self.line, name) for name in names])


class _Pass(Change):
    def __init__(self, line: Line, wait: float, default: float) -> None:
        super().__init__(line)
        self._wait, self._default = wait, default
        self._replicas, self._shapes = dict(self.head.replicas), self.head.shapes_kept
        self._given_up: list[Replica] = []
        found = self.load(log_key(line, self.head.unsettled)) if self.head.unsettled else None
        self._was_open = found[1] if found else [np.zeros(0, REWARD), np.zeros(0, _EPISODE)]
        self._rewards: np.ndarray = self._was_open[0]
        self._episodes: np.ndarray = self._was_open[1]

    def run(self, inbox: list[ObjectInfo], now: float) -> Head:
        head, (new, witnesses) = self.head, self._take_in(inbox)
        newest = max([head.newest_decision or 0, *(float(each["time"].max()) for each in new)])
        # Before this time, every replica that may still be there has stored all that it took.
        known = self._known(now, witnesses)
        horizon = min(known, now - self._wait)
        due = [page for page in head.waiting if page.first <= horizon]
        waiting, pages, end = [p for p in head.waiting if p.first > horizon], head.pages, head.end
        if parts := [*self.rows_of(due), *new]:
            rows = np.concatenate(parts)
            rows = rows[np.lexsort((rows["serial"], rows["time"]))]
            unanswered = ~np.isin(rows["serial"], self._rewards["serial"])
            held = (rows["time"] > horizon) | unanswered & (rows["time"] > known - self._wait)
            if count := int(np.append(held, True).argmax()):
                pages, end = self.appended(pages, self._joined(rows[:count])), end + count
            if not (count or new) and len(parts) == len(due):
                waiting = head.waiting
            elif count < len(rows):
                waiting = self.appended(waiting, rows[count:])
        oldest = min([horizon, *(page.first for page in waiting)])
        self.gaps = [gap for gap in self.gaps if gap[1] > oldest - EPISODE_SECONDS]
        new_head = self.commit(
            **self._still_open(oldest, newest),
            pages=pages,
            waiting=waiting,
            end=end,
            newest_decision=newest or None,
            shapes=self._shapes or head.shapes,
            replicas={
                name: replica
                for name, replica in self._replicas.items()
                if replica.through > now - _REPLICA_SECONDS
            },
        )
        self.store.each(self.store.objects.delete, [info.key for info in inbox])
        return new_head

    def _take_in(self, inbox: list[ObjectInfo]) -> tuple[list[np.ndarray], list[float]]:
        """The new decisions, and times at which replicas could reach the store."""
        decisions, rewards, witnesses = [], [self._rewards], []
        keys = [info.key for info in inbox]
        for key, found in zip(keys, self.store.each(self.load, keys), strict=True):
            if not (found and self._is_new(found[0], since_of(key))):
                continue
            note, (taken, *made) = found
            witnesses.append(note["through"])
            in_time = taken["time"] <= taken["made"] + self._wait
            self.counts["late"] += int((~in_time).sum())
            rewards.append(taken[in_time])
            for rows in made:
                shapes = {name: list(rows.dtype[name].shape) for name in rows.dtype.names or ()}
                self._shapes = self._shapes or shapes
                if shapes == self._shapes:
                    decisions.append(rows)
                    self.counts["decisions"] += len(rows)
                else:
                    self.set_aside(key)
        every = np.concatenate(rewards)
        every = every[np.argsort(every["time"], kind="stable")]
        self._rewards = every[np.unique(every["serial"], return_index=True)[1]]
        self.counts["repeated"] += len(every) - len(self._rewards)
        return decisions, witnesses

    def _is_new(self, note: dict[str, Any], since: int) -> bool:
        """Whether a segment has not been taken in before. From now on it has."""
        name, number = f"{note.pop('replica'):016x}", note["number"]
        old, gap = self._replicas.get(name), note.pop("gap")
        if gap and tuple(gap) not in self.gaps:
            self.gaps.append(tuple(gap))
        if old and number <= old.number:
            skipped = [each for each in old.skipped if each != number]
            self._replicas[name] = old.model_copy(update={"skipped": skipped})
            return number in old.skipped
        passed = range(old.number + 1 if old else 0, number)[-_MOST_SKIPPED:]
        if passed:
            self.gaps.append((old.through if old else since - note["beat"], since + 1))
        skipped = [*(old.skipped if old else ()), *passed][-_MOST_SKIPPED:]
        self._replicas[name] = Replica(**note, skipped=skipped)
        self.counts["dropped"] += note["dropped"] - (old.dropped if old else 0)
        return True

    def _known(self, now: float, witnesses: list[float]) -> float:
        """A replica that is silent may be dead, or may be waiting for the store to come back."""
        known, here = now, socket.gethostname()
        for name, replica in self._replicas.items():
            if replica.closed:
                continue
            if replica.host == here and not psutil.pid_exists(replica.pid):
                self._given_up.append(replica)
                continue
            overdue, doubted = replica.overdue, replica.doubted
            if doubted is None:
                doubted = min((each for each in (*witnesses, now) if each > overdue), default=None)
                self._replicas[name] = replica.model_copy(update={"doubted": doubted})
            if doubted is None or now < doubted + PATIENCE_SECONDS:
                known = min(known, replica.through)
            else:
                self._given_up.append(replica)
        return known

    def _joined(self, decided: np.ndarray) -> np.ndarray:
        columns = {name: decided[name] for name in decided.dtype.names or ()}
        rows = table(columns | {name: np.zeros(len(decided), t) for name, t in JOINED.items()})
        _, own, theirs = np.intersect1d(
            rows["serial"], self._rewards["serial"], return_indices=True
        )
        rows["position"] = self.head.end + np.arange(len(rows))
        rows["reward"], rows["missing"] = self._default, True
        rows["reward"][own], rows["missing"][own] = self._rewards["reward"][theirs], False
        rows["done"][own] = self._rewards["done"][theirs]
        self._rewards = np.delete(self._rewards, theirs)
        self.counts.update(rewards=len(own), missing=len(rows) - len(own))
        self._number_steps(rows)
        return rows

    def _number_steps(self, rows: np.ndarray) -> None:
        alone, rows["episode_name"] = rows["episode"] == 0, rows["episode"]
        rows["episode"][alone], rows["done"][alone] = rows["serial"][alone], True
        under_way = {name: rest for name, *rest in self._episodes.tolist()}
        episodes, steps = [], []
        named = rows[["episode", "serial", "time", "done"]][~alone]
        losses = self._last_losses(named["time"]).tolist()
        for (name, serial, time, done), loss in zip(named.tolist(), losses, strict=True):
            episode, step, last = under_way.get(name, (0, 0, -np.inf))
            if 0 <= time - last <= EPISODE_SECONDS:
                step += 1 + (loss > last)
            else:  # Rows that come after later ones may be the middle of an episode.
                episode, step = serial, int(loss == np.inf)
            if time >= last:
                under_way[name] = [episode, step, time]
                if done:
                    del under_way[name]
            episodes.append(episode)
            steps.append(step)
        rows["episode"][~alone], rows["step"][~alone] = np.array(episodes, np.uint64), steps
        self._episodes = np.array([(name, *rest) for name, rest in under_way.items()], _EPISODE)

    def _last_losses(self, times: np.ndarray) -> np.ndarray:
        """For each time, the latest end of a gap that began before it.

        It is infinite where later rows are settled already, since they cannot be joined to these.
        """
        gaps = [(-np.inf, -np.inf), *self.gaps, *((r.through, r.overdue) for r in self._given_up)]
        if self._given_up:  # One that is only cut off goes on deciding, as others' rewards show.
            made = self._rewards["made"]
            made = made[
                (made > min(r.through for r in self._given_up)) & (made < times.max(initial=0))
            ]
            gaps += [(each + 1e-6, each - 1e-6) for each in made.tolist()]
        starts, ends = np.array(sorted(gaps)).T
        losses = np.maximum.accumulate(ends)[np.searchsorted(starts, times) - 1]
        settled = max((page.last for page in self.head.pages), default=0)
        return np.where(times < settled, np.inf, losses)

    def _still_open(self, oldest: float, newest: float) -> dict[str, Any]:
        """The head's fields for what stays open. No decision before `oldest` is waiting.

        A reward is kept for longer, since its decision may be in the buffer of a silent replica.
        """
        stale = self._rewards["time"] < oldest - _UNMATCHED_SECONDS
        rewards = self._rewards[~stale]
        episodes = self._episodes[self._episodes["time"] >= oldest - EPISODE_SECONDS]
        made = rewards["made"]
        expected = int(((made >= oldest - 1e-6) & (made <= newest + 1e-6)).sum())
        self.counts.update(unmatched=int(stale.sum()), rewards=expected - self.head.expected)
        name = None
        if len(rewards) or len(episodes):
            same = all(map(np.array_equal, (rewards, episodes), self._was_open))
            name = self.head.unsettled if same else self.write(rewards, episodes)
        return {"unsettled": name, "expected": expected}


def _version(line: Line) -> str | None:
    with suppress(MissingError):
        return line.store.objects.read(log_key(line, HEAD))[1]
    return None
