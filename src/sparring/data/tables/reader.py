"""Turns logs into a dataset of checked rows. Memory stays bounded: the rows wait on disk."""

import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

from sparring.common import pulse
from sparring.common.errors import InputError
from sparring.data.pieces import Piece
from sparring.data.reader import ForgottenRows, Ingested, Reader
from sparring.data.sources import SourceFile
from sparring.data.tables.files import Table, UnreadableError, is_table
from sparring.data.tables.finding import find_logs, may_be_log, open_log
from sparring.data.tables.layout import Layout
from sparring.data.tables.links import BAD, GOES_ON, INDEX, KEYS, SEEN, successors
from sparring.data.tables.minari import Minari, minari_columns
from sparring.data.tables.repeats import DECIDED
from sparring.data.tables.rows import Fault, RowChecker, names_of, row_type, sketch_of
from sparring.data.tables.settings import Columns, TableData
from sparring.envs.stored import Record, record
from sparring.recipe.schema import Recipe
from sparring.store.named_rows import NAMED, NAMES, among
from sparring.store.passages import MARKS, occurrences, passage_of, unordered
from sparring.store.records.checksummed_json import sha256
from sparring.store.store import Attempt

CHUNK_BYTES = 8 << 20
MOST_LISTED = 1000
"""Of a file's bad rows. All of them are counted."""
_ROWS_SORTED_AT_ONCE = 250_000
_PLACES = (*KEYS, "episode", "step", "row")
_GAP = "is followed by a gap in its episode, so the row waits until the next step comes"
_REPEATED = "cannot be followed, since different rows have the same episode and step"
_UNENDED = (
    "is its episode's last in the file and is not terminated, so its reward is not learned from: "
    "name `terminated` if the episode ends, and `step` if it goes on in another file"
)


class TableReader(Reader):
    """For a recipe whose `data` is a `TableData`, and whose `environment` gives the spaces."""

    looks_for = "CSV, Parquet or JSON lines file, and no Minari dataset"
    reads_logs = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if not isinstance(recipe.data, TableData):
            raise InputError(f"To read logs, the `data` of '{recipe.method}' must be a TableData.")
        self._data, columns = recipe.data, recipe.data.columns
        self.needs_whole_logs = bool(
            columns and columns.episode and not (columns.step or columns.next_observation)
        )

    @cached_property
    def spaces(self) -> Record:
        env = self.recipe.environment(testing=False)  # type: ignore[attr-defined]
        found = record(env.build_for_line(self.recipe.seed, False))
        return {key: found[key] for key in ("observation", "actions", "interface", "masked")}

    def identity(self) -> str:
        settings = self._data.model_dump(
            mode="json", include=set(TableData.model_fields) - {"sources"}
        )
        return f"tables 3 {sha256(json.dumps([settings, self.spaces]).encode())[:16]}"

    def wants(self, name: str) -> bool:
        return may_be_log(name)

    def find(self, scratch: Path, exclude: str) -> dict[str, list[SourceFile]]:
        return {source: find_logs(source, scratch, exclude) for source in self._data.sources}

    def marks(self, file: SourceFile) -> np.ndarray:
        marks = [super().marks(file)]
        if self._data.columns and is_table(file.name):
            checker = RowChecker(Layout(self.spaces), self._data.columns)
            with suppress(InputError):  # What cannot be read as a log repeats none.
                for batch in checker.read(open_log(Piece.of(file), self._data.decimal)):
                    marks.append(batch.rows["mark"][batch.rows["mark"] > 0])
        return np.concatenate(marks)

    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        layout = Layout(self.spaces)
        with tempfile.TemporaryFile(prefix="sparring-rows-") as spool:
            dataset = _Dataset(layout, self._data, spool)
            for file in files:
                dataset.add(Piece.of(file), file.arrived, self.forgotten)
            index: dict[str, Any] = {
                "spaces": self.spaces,
                "chunks": dataset.write(out),
                "files": dataset.files,
            }
        index["has_ids"] = bool(self._data.columns and self._data.columns.decision)
        out.write(INDEX, json.dumps(index).encode())
        return dataset.found


class _Dataset:
    def __init__(self, layout: Layout, data: TableData, spool: IO[bytes]) -> None:
        self._layout, self._data, self._spool, self._type = layout, data, spool, row_type(layout)
        self._checker = data.columns and RowChecker(layout, data.columns)
        self._names_rows = bool(data.columns and data.columns.names_rows)
        self.found = Ingested(details={"rows": 0})
        self.files: list[dict[str, Any]] = []
        self._ends: list[int] = []
        """Of each file's rows in the spool, where bad rows still have their places."""
        self._columns: list[Columns] = []

    def _checker_for(self, table: Table) -> RowChecker:
        if isinstance(table, Minari):
            return RowChecker(self._layout, minari_columns(self._layout.mask_is_added))
        if not self._checker:
            raise InputError(
                f"Say in data.columns what the columns of {table.file.name} mean. "
                "`sparring inspect` suggests it."
            )
        return self._checker

    def add(self, file: Piece, arrived: int, forgotten: ForgottenRows) -> None:
        start, count, kept, bad, faults = self._spool.tell(), 0, 0, 0, list[Fault]()
        parts, names, lost = [np.zeros(0, np.uint64)], [np.zeros(0, NAMED)], 0
        try:
            checker = self._checker_for(table := open_log(file, self._data.decimal))
            for batch in checker.read(table):
                self._spool.write(batch.rows.tobytes())
                count, bad = count + batch.read, bad + len(batch.faults)
                kept += int((batch.rows["role"] != BAD).sum())
                parts.append(batch.rows["mark"][batch.rows["mark"] > 0])
                if forgotten.names and self._names_rows:
                    names.append(names_of(self._layout, batch.rows[batch.rows["mark"] > 0]))
                lost += sum(map(checker.is_outcome, batch.faults))
                faults += batch.faults[: MOST_LISTED - len(faults)]
                pulse.beat()
            if bad > self._data.max_bad_share * count:
                first = ". ".join(filter(None, (_described(faults[0]), faults[0].remedy)))
                raise UnreadableError(
                    f"{bad:,} of {count:,} rows are bad, which is more than data.max_bad_share="
                    f"{self._data.max_bad_share:g}. First, {first}"
                )
        except UnreadableError as error:
            self._spool.truncate(self._spool.seek(start))
            what = f"what follows line {file.lines_before:,}" if file.start else "the file"
            reason = f"{what} is refused: {error}"
            self.found.refused.append({"file": file.name, "reason": reason})
            self._set_aside(file.name, faults, max(count - 1, 0))  # The refusal counts as one.
            return
        self._set_aside(file.name, faults, bad)
        marks = np.concatenate(parts)
        if (struck := _forgotten(marks, np.concatenate(names), forgotten)).any():
            marks, kept = marks[~struck], self._leave_out(file.name, start, struck)
        traces = {"passage": passage_of(marks), "unordered": unordered(marks)}
        self.found.traces[file.fingerprint] = traces | {"rows": len(marks)}
        self._ends.append(self._spool.tell() // self._type.itemsize)
        self._columns.append(checker.columns)
        entry = {"name": file.name, "fingerprint": file.fingerprint, "start": file.start}
        self.files.append(entry | {"arrived": arrived, "rows": kept, "lost": lost})

    def _leave_out(self, name: str, start: int, struck: np.ndarray) -> int:
        """Strikes rows from the spool's last file. Returns how many stay."""
        self._spool.flush()
        rows = np.memmap(self._spool, self._type, "r+", start)
        numbers = rows["row"][rows["mark"] > 0]
        rows["role"][np.isin(rows["row"], numbers[struck])] = BAD
        rows.flush()
        reason = (
            f"{struck.sum():,} rows are left out, since they are those of a forgotten file. If you "
            "have mended them, delete that `forget`'s records under the line's forgets/"
        )
        self.found.refused.append({"file": name, "reason": reason})
        self.found.unlisted += int(struck.sum()) - 1
        return int((rows["role"] != BAD).sum())

    def _set_aside(self, name: str, faults: list[Fault], count: int) -> None:
        self.found.unlisted += count - len(faults)
        self.found.skipped += [
            {"file": name, "row": fault.row, "column": fault.column, "reason": _described(fault)}
            for fault in faults
        ]

    def _spooled(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A chunk of rows at a time, with the number of each row's file."""
        size, done = max(CHUNK_BYTES // self._type.itemsize, 1), 0
        self._spool.seek(0)
        while data := self._spool.read(size * self._type.itemsize):
            rows = np.frombuffer(data, self._type)
            yield rows, np.searchsorted(self._ends, np.arange(len(rows)) + done, side="right")
            done += len(rows)

    def write(self, out: Attempt) -> list[int]:
        """Returns the rows in each chunk. Episodes are followed in parts that fit in memory."""
        chunks: list[int] = []
        kind = np.dtype([*((name, self._type[name]) for name in _PLACES), ("file", np.int32)])
        parts = max(self._ends, default=0) // _ROWS_SORTED_AT_ONCE + 1
        with tempfile.TemporaryDirectory(prefix="sparring-keys-") as folder:
            for rows, files in self._spooled():
                if len(kept := rows[rows["role"] != BAD]):
                    _write_chunk(out, len(chunks), kept)
                    out.write(
                        f"{DECIDED}{len(chunks):06d}", sketch_of(self._layout, kept).tobytes()
                    )
                    if self._names_rows:
                        out.write(
                            f"{NAMES}{len(chunks):06d}", names_of(self._layout, kept).tobytes()
                        )
                    chunks.append(len(kept))
                placed = np.zeros(len(rows), kind)
                placed[list(_PLACES)], placed["file"] = rows[list(_PLACES)], files
                part = (placed["episode"] % parts).astype(np.min_scalar_type(parts))
                numbers, starts = np.unique(np.sort(part), return_index=True)
                pieces = np.split(placed[part.argsort(kind="stable")], starts[1:])
                for number, piece in zip(numbers, pieces, strict=True):
                    with Path(folder, str(number)).open("ab") as file:
                        file.write(piece.tobytes())
            gaps: dict[int, list[Fault]] = {}
            for path in sorted(Path(folder).iterdir()):
                self._follow(np.fromfile(path, kind), gaps)
                pulse.beat()
        for number, faults in sorted(gaps.items()):
            self._set_aside(self.files[number]["name"], sorted(faults), len(faults))
        return chunks

    def _follow(self, placed: np.ndarray, gaps: dict[int, list[Fault]]) -> None:
        """Counts whole episodes' steps, and notes the rows whose episode goes on without a next."""
        rows, found = placed[placed["role"] != BAD], self.found
        episodes, episode = np.unique(rows["episode"], return_inverse=True)
        first, last = np.full((2, len(episodes)), [[np.inf], [-np.inf]])
        np.minimum.at(first, episode, steps := rows["step"].astype(float))
        np.maximum.at(last, episode, steps)
        acts = rows["role"] != SEEN
        for number, count in enumerate(np.bincount(rows["file"][acts & (steps == first[episode])])):
            name = self.files[number]["name"]
            found.usable[name] = found.usable.get(name, 0) + int(count)
        # An episode's last row may yet get a next, unless no file can go on with it or end it.
        may_wait = np.array([bool(each.step and each.terminated) for each in self._columns])
        is_last = steps == last[episode]
        lost = (rows["role"] == GOES_ON) & ~(is_last & may_wait[rows["file"]])
        if lost.any():
            lost &= successors(rows["key"], rows["digest"], rows["file"]) < 0
        found.details["rows"] += int(acts.sum())
        found.steps += int(acts.sum() - lost.sum())
        if not lost.any():
            return
        # A bad row has been counted, and the gap that it leaves is no second fault.
        lost[lost] = ~np.isin(rows["key"][lost] + 1, placed["key"][placed["role"] == BAD])
        rows, is_last = rows[lost], is_last[lost]
        repeated = np.isin(rows["key"] + 1, placed["key"])
        for number, row, twice, ends in zip(
            rows["file"].tolist(), rows["row"].tolist(), repeated, is_last, strict=True
        ):
            if (column := self._columns[number].step) or ends:
                if len(listed := gaps.setdefault(number, [])) < MOST_LISTED:
                    gap = Fault(row, column or "", _REPEATED if twice else _GAP)
                    listed.append(Fault(row, "", _UNENDED) if ends else gap)
                else:
                    found.unlisted += 1


def _forgotten(marks: np.ndarray, names: np.ndarray, forgotten: ForgottenRows) -> np.ndarray:
    """Which of a file's rows are those of a forgotten one."""
    struck = np.full(
        len(marks), bool(forgotten.unordered) and unordered(marks) in forgotten.unordered
    )
    for (count, _), first in occurrences(marks, forgotten.passages):
        struck[first : first + count] = True
    for known in forgotten.names if len(names) else ():
        struck |= among(names, known)
    return struck


def _described(fault: Fault) -> str:
    return f"row {fault.row}{f', column {fault.column!r}' * bool(fault.column)} {fault.reason}"


def _write_chunk(out: Attempt, number: int, rows: np.ndarray) -> None:
    columns = {name: np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()}
    keys = {name: columns.pop(name) for name in KEYS}
    marks, _ = columns.pop("mark"), columns.pop("id")
    out.write(f"{MARKS}{number:06d}", marks[marks > 0].astype("<u8").tobytes())
    out.write(f"keys/{number:06d}", safetensors.numpy.save(keys))
    out.write(f"rows/{number:06d}", zlib.compress(safetensors.numpy.save(columns), 1))
