"""The rows that ingest took from the users' own logs. This imports no JAX."""

import json
import math
import re
import zlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from sparring.common.errors import InputError
from sparring.data.tables import gaps
from sparring.data.tables.decided import is_drawn, most_fresh
from sparring.data.tables.layout import Layout
from sparring.data.tables.links import ENDS, GOES_ON, INDEX, SEEN, mixed, successors
from sparring.data.tables.repeats import checks_of
from sparring.data.tables.rounding import rounded_alike
from sparring.data.tables.settings import Columns
from sparring.experience.base import Experience
from sparring.store.named_rows import (
    CHECKS,
    NAMED,
    NAMES,
    agree,
    are_drawn_anew,
    are_telling,
    in_copied_groups,
)

Rows = dict[str, np.ndarray]
Joined = tuple[Rows, Rows, np.ndarray]
"""Steps, the rows that they led to, and whether each was its episode's last."""
HELD = "held.safetensors"
"""A held-out dataset's blob that names rows of its inputs by `place`, `episode`, `step`.

`lost` is how many more there would be, if their actions and rewards could be read.
"""
_ROWS_AT_ONCE = 1 << 20
_MOST_EDITED, _FEWEST_CHECKED, _MOST_CHECKED = 0.1, 100, 100_000
_MOST_ALONE = 0.9
"""It is high, because `step` may be a day's number, at which any episode may begin."""


class Tables:
    """Rows are joined as they are read, so an episode may span any files and nights.

    Of a decision that is logged several times, the newest row counts.

    A row's *place* counts through the datasets as they are stored, and its *age* back from the
    newest: files are ordered by the run that first saw them, and then by name.
    """

    def __init__(self, experience: Experience) -> None:
        self._store = experience.store
        self._datasets = [each for each in experience.datasets if INDEX in each.blobs]
        indices = self._store.each(lambda d: json.loads(self._store.read(d, INDEX)), self._datasets)
        self._spaces = indices[0]["spaces"] if indices else {}
        self._has_ids = all(index.get("has_ids") for index in indices)
        # A reward may come late. Only an id shows that it is still the same decision's.
        self._checks = CHECKS[:1] if self._has_ids else CHECKS
        self._chunks = [
            (dataset, number)
            for dataset, index in zip(self._datasets, indices, strict=True)
            for number in range(len(index["chunks"]))
        ]
        self._chunk_starts = np.cumsum([0, *(n for index in indices for n in index["chunks"])])
        files = self._files = [file for index in indices for file in index["files"] if file["rows"]]
        self._file_starts = np.cumsum([0, *(file["rows"] for file in files)])
        self.arrived = np.array([file["arrived"] for file in files])
        order = sorted(range(len(files)), key=lambda n: _when(files[n]), reverse=True)
        self._newest_files = np.array(order, int)
        self._file_ages = np.cumsum([0, *(files[n]["rows"] for n in order)])
        ids = [each.id for each in self._datasets]
        splits = [m for m in experience.held_out if HELD in m.blobs and m.inputs == ids]
        self.held = safetensors.numpy.load(self._store.read(splits[0], HELD)) if splits else {}
        self._held = self.held.get("place", np.zeros(0, int))

    def __len__(self) -> int:
        """The most steps that there can be: some rows may still wait for their next."""
        return max(sum(dataset.summary["rows"] for dataset in self._datasets) - len(self._held), 0)

    @cached_property
    def layout(self) -> Layout | None:
        return Layout(self._spaces) if self._spaces else None

    def rows_after(self, arrived: int) -> int:
        return int(np.diff(self._file_starts)[self.arrived > arrived].sum())

    def held_among(self, among: int) -> np.ndarray:
        """Which held-out rows are in files no older than the newest `among` of training's rows.

        A file is not divided, since its rows may be sorted by what happened.
        """
        files = np.searchsorted(self._file_starts, self._held, side="right") - 1
        trained = np.diff(self._file_starts) - np.bincount(files, minlength=len(self._files))
        counts = trained[self._newest_files]
        return np.isin(files, self._newest_files[counts.cumsum() - counts + (counts > 0) <= among])

    def take(self, most: int, rng: np.random.Generator | None, among: int) -> Joined | None:
        """The newest steps, or a draw, `among` so many of the newest rows that are not held out."""
        total, tried = min(int(self._file_starts[-1]), among + len(self._held)), most
        if not (total and most and among):
            return None
        while True:
            tried = min(tried + tried // 4 + 1, total)
            ages = rng.choice(total, tried, replace=False) if rng else np.arange(tried)
            files, places = self._aged(ages)
            following = self._following(places, since := 0 if rng else self.arrived[files].min())
            free = ~(np.isin(places, self._held) | np.isin(following, self._held))
            free &= ~np.isin(places, self._copies(places, since)[1])
            usable = np.flatnonzero((following >= 0) & free)[:most]
            if len(usable) == most or tried == total:
                break
            tried = tried * most // max(len(usable), most // 4, 1)
        if not len(usable):
            return None
        usable = usable[np.argsort(-ages[usable])]
        rows = self.gather("rows", np.concatenate([places[usable], following[usable]]))
        own, next_ = ({k: np.split(v, 2)[half] for k, v in rows.items()} for half in (0, 1))
        return own, next_, places[usable] == following[usable]

    def draw_held_out(self, new: Mapping[str, np.ndarray], columns: Columns) -> Rows | None:
        """Half of the episodes that have only new rows, as `HELD` has them.

        `new` has, by fingerprint, the numbers of a file's rows that nothing has been trained on.
        """
        if not (self.layout and self._files):
            return None
        most = most_fresh(4 * sum(field.size for field in self.layout.observed))
        counts = [len(new.get(self._files[n]["fingerprint"], ())) for n in self._newest_files]
        if not sum(counts):
            return None
        # A file may be sorted by what happened, so a share of its episodes is taken, not its end.
        judged = min(int(np.searchsorted(np.cumsum(counts), most)), np.flatnonzero(counts)[-1]) + 1
        share = most / sum(counts[:judged])
        # Older rows are read too, since they show which episodes had begun before.
        rows = self._thinned(min(self._file_ages[judged] + most, self._file_starts[-1]), share)
        files, places = rows["file"], rows["place"]
        acts = self.gather("keys", places, ("role",))["role"] != SEEN
        acts |= rows["truncated"] & (columns.next_observation is None)
        fresh, lost = np.zeros(len(places), bool), 0.0
        for number in self._newest_files[np.flatnonzero(counts[:judged])]:
            file, own = self._files[number], files == number
            fresh[own] = np.isin(rows["row"][own], new[file["fingerprint"]])
            lost += file.get("lost", 0) * fresh[own].sum() / file["rows"]
        if fresh.any():  # Training has, or has had, the other copy.
            copies = self._copies(places[fresh], self.arrived[files].min())
            fresh &= ~np.isin(places, copies)
        episode, step = rows["episode"], rows["step"]
        if len(np.unique((episode + step.astype(np.uint64))[acts])) < acts.sum():
            episode = episode + mixed(files)  # Each file numbers its episodes anew.
        names, group = np.unique(episode, return_inverse=True)
        first = np.full(len(names), np.iinfo(step.dtype).max)
        np.minimum.at(first, group, step)
        drawn = is_drawn(names) & ((first == first.min()) | (columns.step is None))
        drawn[group[~fresh | np.isnan(rows["probability"])]] = False
        held = drawn[group] & acts
        if not held.any() or (held == acts).all():  # Training needs some rows too.
            return None
        return {
            "place": places[held],
            "episode": episode[held],
            "step": (step - first[group])[held],
            "lost": np.array([math.ceil(lost / 2)]),
        }

    def require_ids_of_their_own(self) -> None:
        """Refuses the newest rows if they may be other decisions than those that they replace."""
        if not (self._has_ids and self._files):
            return
        _, places = self._aged(np.arange(min(self._file_starts[-1], _MOST_CHECKED)))
        if not (copies := self._copies(places, np.unique(self.arrived)[-2:][0])).size:
            return
        newer, older = self.gather("rows", copies.ravel(), ("reward",))["reward"].reshape(2, -1)
        if are_drawn_anew(newer, older):
            files = self._file_of(copies[:, (newer != older).argmax()])
            new, old = (self._files[number]["name"] for number in files)
            raise InputError(
                f"Rows of {new} have the ids, observations and actions of rows in {old}, but their "
                "rewards have risen and fallen as though they were other decisions. If ids are "
                "used anew, add a column such as the day to data.columns.decision, or remove that "
                "key. If the newer rows correct the older, take the older out of data.sources."
            )

    def require_joined(self, columns: Columns, share: float) -> None:
        """Refuses the newest night's rows if more than a `share` of them lead to no next row."""
        if not self._files:
            return
        count = np.clip(self.rows_after(self.arrived.max() - 1), _FEWEST_CHECKED, _MOST_CHECKED)
        files, places = self._aged(np.arange(min(count, self._file_starts[-1])))
        keys = self.gather("keys", places)
        # Older nights are searched only if the rows do not join without them.
        nights = np.unique(self.arrived[self.arrived <= self.arrived[files].min()])
        for since in sorted({*nights[-2:], nights[0]}, reverse=True):
            fault = self._unjoined(places, keys, since, columns, share)
            if not (fault := fault or self._reversed(keys, since, columns)):
                return
        raise InputError(fault)

    def _unjoined(
        self, places: np.ndarray, keys: Rows, since: int, columns: Columns, share: float
    ) -> str:
        lacks = (goes_on := keys["role"] == GOES_ON) & (self._following(places, since) < 0)
        if lacks.sum() <= share * goes_on.sum():
            return ""
        rows = self.gather("rows", places, ("episode", "step", "row")) | keys | {"lacks": lacks}
        lost, rises = gaps.stranded(rows, columns)
        total = len(lost) + (joined := int((goes_on & ~lacks).sum()))
        if len(lost) <= share * total or (len(lost) < gaps.FEWEST and (joined or not len(rises))):
            return self._alone(rows, since, columns, share)
        first = lost[places[lost].argmin()]
        return (
            f"{len(lost):,} of {total:,} rows that should lead to a next row do not, such as row "
            f"{rows['row'][first]} of {self._files[int(self._file_of(places[first]))]['name']}. "
            + gaps.why_stranded(rises, columns)
        )

    def _alone(self, rows: Rows, since: int, columns: Columns, share: float) -> str:
        """Rows that wait for their next are no episodes if no row has led to them either."""
        if not columns.step:
            return ""
        oldest = self.gather("rows", self._aged(self._file_ages[-1:] - 1)[1], ("step",))["step"]
        before = rows["key"][rows["step"] > min(rows["step"].min(), oldest[0])] - 1
        if len(before) < gaps.FEWEST:
            return ""
        lost = ~np.isin(before, self._search("keys", "key", before, since)[1]["key"])
        return gaps.alone(lost, columns) if lost.mean() > max(share, _MOST_ALONE) else ""

    def _reversed(self, keys: Rows, since: int, columns: Columns) -> str:
        """Rows that are numbered backwards all join, but each leads to the one before it."""
        ends = keys["key"][keys["role"] != GOES_ON]
        followed = np.isin(ends + 1, keys["key"][keys["role"] == GOES_ON])
        if not columns.step or followed.sum() < gaps.FEWEST:
            return ""
        reached = np.isin(ends - 1, self._search("keys", "key", ends - 1, since)[1]["key"])
        return gaps.counts_down(columns) if (followed & ~reached).sum() > reached.sum() else ""

    def require_a_step(self, columns: Columns) -> None:
        if self._files and self.take(1, None, int(self._file_starts[-1])) is None:
            raise InputError(
                "No row of data.sources leads to a next row or is terminated, so there is no step "
                f"to learn from. {gaps.why_stranded(np.zeros(0, int), columns)}"
            )

    def _thinned(self, count: int, share: float) -> Rows:
        """Of so many of the newest rows, the oldest first, those of a share of the episodes."""
        parts, wanted = list[Rows](), ("episode", "step", "row", "truncated", "probability")
        for end in range(count, 0, -_ROWS_AT_ONCE):
            files, places = self._aged(np.arange(max(end - _ROWS_AT_ONCE, 0), end)[::-1])
            rows = self.gather("rows", places, wanted) | {"file": files, "place": places}
            kept = mixed(rows["episode"]).astype(np.uint32) < share * 2**32
            parts.append({name: column[kept] for name, column in rows.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _aged(self, ages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The files and the places of the rows of these ages."""
        rank = np.searchsorted(self._file_ages, ages, side="right") - 1
        files = self._newest_files[rank]
        return files, self._file_starts[files + 1] - 1 - (ages - self._file_ages[rank])

    def _following(self, places: np.ndarray, since: int) -> np.ndarray:
        """The place of each row's next, among the files that arrived `since`.

        That of an episode's last row is its own, and that of a row which is no step is -1.
        """
        own = self.gather("keys", places)
        following = np.where(own["role"] == ENDS, places, -1)
        if not (goes_on := own["role"] == GOES_ON).any():
            return following
        wanted = np.concatenate([own["key"][goes_on], own["key"][goes_on] + 1])
        at, keys = self._search("keys", "key", wanted, since)
        linked = successors(keys["key"], keys["digest"], self._file_of(at))
        linked = linked[np.searchsorted(at, places[goes_on])]
        following[goes_on] = np.where(linked < 0, -1, at[linked])
        return following

    def _copies(self, places: np.ndarray, since: int) -> np.ndarray:
        """[2, N], the places of newer and older rows that are the same decision, in name order.

        They are sought among these rows and their namesakes.
        """
        none = np.zeros((2, 0), int)
        if not all(f"{NAMES}{number:06d}" in dataset.blobs for dataset, number in self._chunks):
            return none
        wanted = self.gather("names", places, ("name",))["name"]
        if not wanted.any():
            return none
        at, found = self._search("names", "name", wanted[wanted > 0], since)
        order = np.lexsort((-at, np.argsort(self._newest_files)[self._file_of(at)], found["name"]))
        again = order[np.flatnonzero(np.diff(found["name"][order]) == 0) + np.array([[0], [1]])]
        pairs, named = at[again], {name: column[again] for name, column in found.items()}
        same = self._are_same(pairs, named)
        # Rounding changes the hashes, so the rows themselves are read, but only those that matter.
        own = np.isin(pairs, places).any(0)
        hashes = {name: column[:, own] for name, column in named.items()}
        if self._allow_for_rounding(pairs[:, own], hashes):
            same[own] |= self._are_same(pairs[:, own], hashes)
        return np.asarray(pairs[:, same])

    def _are_same(self, pairs: np.ndarray, named: Rows) -> np.ndarray:
        newer, older = ({name: column[n] for name, column in named.items()} for n in (0, 1))
        agreed = agree(newer, older, _MOST_EDITED, self._checks)
        if agreed and (self._has_ids or are_telling(newer, older)):
            return np.asarray(newer["decided"] == older["decided"])
        # Where names are used anew, two of the files may still overlap.
        first, second = self._file_of(pairs)
        return in_copied_groups(newer, older, first * len(self._files) + second)

    def _allow_for_rounding(self, pairs: np.ndarray, named: Rows) -> bool:
        """Gives `named` equal hashes where rows differ only by rounding. Says whether any do."""
        differ = np.flatnonzero(np.any([named[c][0] != named[c][1] for c in self._checks], axis=0))
        if not (len(differ) and self.layout):
            return False
        observed, found = [field.name for field in self.layout.observed], False
        wanted = pairs[:, differ].ravel()
        rows = self.gather(
            "rows", wanted, (*observed, "action", "reward", "probability", "truncated")
        )
        rows |= self.gather("keys", wanted, ("role",))
        size = sum(field.size for field in self.layout.observed) * len(differ)
        for part in np.array_split(
            np.arange(len(differ)), min(size // _ROWS_AT_ONCE + 1, len(differ))
        ):
            both = {k: rounded_alike(v[part], v[part + len(differ)]) for k, v in rows.items()}
            newer, older = (checks_of({k: v[n] for k, v in both.items()}, observed) for n in (0, 1))
            equal = np.all([newer[check] == older[check] for check in self._checks], axis=0)
            for check in self._checks:
                named[check][:, differ[part[equal]]] = newer[check][equal]
            found |= bool(equal.any())
        return found

    def _search(
        self, kind: str, column: str, wanted: np.ndarray, since: int
    ) -> tuple[np.ndarray, Rows]:
        """The places and rows with a `wanted` value, among the files that arrived `since`."""
        recent, chunks = np.flatnonzero(self.arrived >= since), set[int]()
        for start, end in zip(
            self._file_starts[recent], self._file_starts[recent + 1], strict=True
        ):
            chunks.update(range(self._chunk_of(start), self._chunk_of(end - 1) + 1))
        wanted, places, found = np.sort(wanted), [], list[Rows]()
        for chunk in sorted(chunks):
            rows = self._read(kind, chunk)
            near = wanted[np.searchsorted(wanted, rows[column]).clip(max=len(wanted) - 1)]
            places.append(
                (hits := np.flatnonzero(near == rows[column])) + self._chunk_starts[chunk]
            )
            found.append({name: values[hits] for name, values in rows.items()})
        return np.concatenate(places), {k: np.concatenate([f[k] for f in found]) for k in found[0]}

    def _file_of(self, places: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._file_starts, places, side="right") - 1

    def _chunk_of(self, places: Any) -> Any:
        return np.searchsorted(self._chunk_starts, places, side="right") - 1

    def _read(self, kind: str, chunk: int) -> Rows:
        dataset, number = self._chunks[chunk]
        data = self._store.read(dataset, f"{kind}/{number:06d}")
        if kind == "names":
            return {key: np.frombuffer(data, NAMED)[key] for key in NAMED.names or ()}
        return safetensors.numpy.load(zlib.decompress(data) if kind == "rows" else data)

    def gather(self, kind: str, places: np.ndarray, only: Collection[str] = ()) -> Rows:
        """The rows at these places. One chunk is in memory at a time."""
        order, rows = np.argsort(places), dict[str, np.ndarray]()
        edges = np.searchsorted(places[order], self._chunk_starts)
        for chunk in np.flatnonzero(np.diff(edges)).tolist():
            these = order[edges[chunk] : edges[chunk + 1]]
            for name, column in self._read(kind, chunk).items():
                if only and name not in only:
                    continue
                if name not in rows:
                    rows[name] = np.empty((len(places), *column.shape[1:]), column.dtype)
                rows[name][these] = column[places[these] - self._chunk_starts[chunk]]
        return rows


def _when(file: dict[str, Any]) -> tuple[Any, ...]:
    """day-9.csv comes before day-10.csv."""
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(20), file["name"])
    return file["arrived"], name, file["start"]
