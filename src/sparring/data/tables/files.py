"""CSV, JSON lines and Parquet files as batches of cells. A file's content tells its format."""

import csv
import io
import json
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from sparring.common.errors import InputError
from sparring.data.archives import DAMAGE, DECOMPRESSORS
from sparring.data.lfs import POINTER, is_pointer
from sparring.data.pieces import Piece
from sparring.data.sources import is_hidden
from sparring.data.tables.cells import Cells, decimal_mark

_ROTATED = r"([-._]\d[-\d_T:]*)?"
_NAMED = re.compile(
    rf"\.(csv|tsv|jsonl|ndjson){_ROTATED}(\.(gz|bz2|xz|zst|zip))?$|\.(parquet|pq)$", re.I
)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEAD_BYTES, _HEAD_LINES, _NAMES_SHOWN = 1 << 16, 100, 30


class UnreadableError(InputError):
    """Its message says why a file cannot be read to its end."""


class Batch(NamedTuple):
    rows: np.ndarray  # [N], numbered as an editor or a spreadsheet shows them
    columns: dict[str, Cells]
    broken: Sequence[tuple[int, str]] = ()
    """Further rows, which could not be split into cells, and why."""
    final: np.ndarray | None = None  # [N], the rows that hold only an episode's last observation


class Table(ABC):
    format: ClassVar[str]
    decimal: str | None = "."
    """Of the batches; None if the file does not show it."""

    def __init__(self, file: Piece) -> None:
        self.file = file

    @abstractmethod
    def batches(self, wanted: Sequence[str] | None, size: int) -> Iterator[Batch]:
        """These columns, or all. A missing one is an `InputError`."""

    def _places(self, wanted: Sequence[str], names: Sequence[str]) -> dict[str, int]:
        places = {}
        for name in wanted:
            found = [n for n, each in enumerate(names) if each == name]
            found = found or [n for n, each in enumerate(names) if _plain(each) == _plain(name)]
            if len(found) > 1:
                raise InputError(f"{self.file.name} has the column {name!r} twice. Rename one.")
            if not found:
                raise self._missing(name, names)
            places[name] = found[0]
        return places

    def _missing(self, name: str, names: Sequence[str]) -> InputError:
        listed = ", ".join(repr(each[:60]) for each in names[:_NAMES_SHOWN])
        return InputError(
            f"{self.file.name} has no column {name!r}. It has {listed}"
            f"{', …' * (len(names) > _NAMES_SHOWN)}. Change data.columns, or move the file out of "
            "data.sources."
        )


def is_table(name: str) -> bool:
    return bool(_NAMED.search(name))


def open_table(file: Piece, decimal: str = "auto") -> Table:
    with reading(), _unpacked(file, 0) as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return Parquet(file)
    if is_pointer(head):
        raise InputError(f"{file.name} is {POINTER}.")
    while len(head) > _HEAD_BYTES - 64 and head[-1] >= 0x80:  # It may end inside a character.
        head = head[:-2]
    # Numbers do not read as any language, so the first encoding that fits is taken.
    fitting = from_bytes(head, cp_isolation=_ENCODINGS, threshold=1)
    text = min(fitting, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if text is None or "\0" in str(text)[:64]:
        raise UnreadableError(
            "it is not CSV, JSON lines, Parquet, or the folder of a Minari dataset"
        )
    encoding = text.encoding.replace("utf_8", "utf_8_sig")
    if re.search(r'^\s*\{\s*"', str(text), re.MULTILINE):
        return JsonLines(file, encoding)
    return Csv(file, encoding, decimal)


@contextmanager
def reading() -> Iterator[None]:
    """Damage refuses a file for good, so a failure of the disk must not pass for it."""
    try:
        yield
    except (*DAMAGE, KeyError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"A log cannot be read: {error}. Try again.") from error
        raise UnreadableError(f"it is damaged ({error})") from error


@contextmanager
def _unpacked(file: Piece, start: int) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        whole = stack.enter_context(file.open())
        magic, stream = whole.read(6), file.within(whole, start)
        for known, decompress in DECOMPRESSORS.items():
            stream = decompress(stream) if magic.startswith(known) else stream
        if magic.startswith(b"\x28\xb5\x2f\xfd"):
            import pyarrow as pa

            stream = pa.CompressedInputStream(stream, "zstd")
        elif magic.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(zipfile.ZipFile(whole))
            names = [n for n in archive.namelist() if not (is_hidden(n) or n.endswith("/"))]
            if len(names) != 1:
                raise UnreadableError("it is a workbook or holds several files: save each as CSV")
            stream = archive.open(names[0])
        yield stack.enter_context(stream)


class _Text(Table):
    def __init__(self, file: Piece, encoding: str) -> None:
        super().__init__(file)
        self._encoding = encoding

    @contextmanager
    def _lines(self, start: int) -> Iterator[IO[str]]:
        with reading(), _unpacked(self.file, start) as stream:
            yield io.TextIOWrapper(stream, self._encoding, "surrogateescape", newline="")


class Csv(_Text):
    format = "csv"

    def __init__(self, file: Piece, encoding: str, decimal: str) -> None:
        super().__init__(file, encoding)
        self._given = decimal

    def batches(self, wanted: Sequence[str] | None, size: int) -> Iterator[Batch]:
        with self._lines(0) as text:
            lines = list(islice(text, _HEAD_LINES))
        if not "".join(lines).strip():
            return
        delimiter, above, header = _header(lines, wanted or ())
        named = list(dict.fromkeys(filter(None, header)))
        places = self._places(wanted or named, header)
        below = islice(_lenient(lines, delimiter), above + 1, None)
        shown = decimal_mark(row[n] for row in below for n in places.values() if n < len(row))
        shown = shown or ("." if delimiter == "," else None)
        self.decimal = shown if self._given == "auto" else self._given
        fewest = header.index(named[-1]) + 1
        with self._lines(self.file.start) as text:
            done = self.file.lines_before
            # A piece starts after a line, but not always after the header.
            done += len(list(islice(_lenient(text, delimiter), max(above + 1 - done, 0))))
            records = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
            before = done
            try:
                while rows := list(islice(records, size)):
                    numbers, broken = np.arange(len(rows)) + done + 1, list[tuple[int, str]]()
                    done += len(rows)
                    regular = set(map(len, rows)) == {len(header)} and all(map(any, rows))
                    if not regular or header in rows:
                        numbers, rows, broken = _sorted_out(numbers, rows, header, fewest)
                    cells = list(zip(*rows, strict=False)) or [()] * len(header)
                    yield Batch(numbers, {name: cells[n] for name, n in places.items()}, broken)
            except csv.Error as error:
                raise UnreadableError(
                    f"a quote is left open at or before line {before + records.line_num} ({error})"
                ) from error


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())


def _lenient(lines: Any, delimiter: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise UnreadableError(f"it is not CSV ({error})") from error


def _header(lines: list[str], wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the rows above the header, and the header: the row with the most names."""
    names = set(map(_plain, wanted))
    rows = [(mark, n, row) for mark in ",;\t|" for n, row in enumerate(_lenient(lines, mark))]

    def likeness(found: tuple[str, int, list[str]]) -> tuple[int, ...]:
        cells = set(map(_plain, found[2]))
        words = sum(cell[:1].isalpha() for cell in cells - {"true", "false", "nan"})
        return len(cells & names), words, any(cells), -found[1]

    return max(rows, key=likeness)


def _sorted_out(
    numbers: np.ndarray, rows: list[list[str]], header: list[str], fewest: int
) -> tuple[np.ndarray, list[list[str]], list[tuple[int, str]]]:
    """Leaves out empty rows and repeated headers, and names the rows whose cells may have moved."""
    kept, broken = {}, []
    for number, row in zip(numbers.tolist(), rows, strict=True):
        if row == header or not "".join(row).strip():
            continue
        if len(row) < fewest or any(row[len(header) :]):
            broken.append((number, f"has {len(row)} cells, but the header has {fewest}"))
        else:
            kept[number] = row
    return np.array(list(kept), int), list(kept.values()), broken


class JsonLines(_Text):
    format = "jsonl"

    def batches(self, wanted: Sequence[str] | None, size: int) -> Iterator[Batch]:
        names, seen = list(wanted or ()), dict[str, None]()
        with self._lines(self.file.start) as text:
            numbered = enumerate(text, self.file.lines_before + 1)
            while lines := list(islice(numbered, size)):
                records, broken = {}, []
                for number, line in lines:
                    try:
                        records[number] = _flat(dict.items(json.loads(line)))
                    except (ValueError, TypeError, RecursionError):
                        broken += [(number, "is not a JSON object")] * bool(line.strip())
                if not (wanted and seen.keys() >= set(wanted)):
                    seen |= {name: None for record in records.values() for name in record}
                columns: dict[str, Cells] = {
                    name: [record.get(name) for record in records.values()]
                    for name in names or seen
                }
                yield Batch(np.array(list(records), int), columns, broken)
        if seen and not self.file.start:  # Any single row may lack a key.
            for name in names:
                if name not in seen:
                    raise self._missing(name, list(seen))


def _flat(items: Any, above: str = "") -> dict[str, Any]:
    """The keys of nested objects are joined by dots."""
    flat: dict[str, Any] = {}
    for key, item in items:
        if isinstance(item, dict):
            flat |= _flat(item.items(), f"{above}{key}.")
        else:
            flat[above + key] = item
    return flat


class Parquet(Table):
    format = "parquet"

    def batches(self, wanted: Sequence[str] | None, size: int) -> Iterator[Batch]:
        import pyarrow as pa
        from pyarrow import parquet

        def flat(table: Any) -> Any:
            nested = any(map(pa.types.is_struct, table.schema.types))
            return flat(table.flatten()) if nested else table

        with reading(), self.file.open() as stream:
            source, done = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False), 0
            names = flat(source.schema_arrow.empty_table()).column_names
            own = {name: names[n] for name, n in self._places(wanted or names, names).items()}
            for batch in source.iter_batches(size, columns=list(own.values()), use_threads=False):
                table = flat(pa.Table.from_batches([batch]))
                columns = {name: _cells(table[own[name]].combine_chunks()) for name in own}
                yield Batch(np.arange(len(table)) + done + 1, columns)
                done += len(table)


def _cells(column: Any) -> Cells:
    """An array where the cells are numbers of one shape."""
    from pyarrow import types

    shape, inner = [len(column)], column
    while hasattr(inner, "value_lengths") and not inner.null_count:
        if len(lengths := inner.value_lengths().unique()) != 1 or types.is_map(inner.type):
            break
        shape, inner = [*shape, lengths[0].as_py()], inner.flatten()
    numeric = any(
        kind(inner.type) for kind in (types.is_integer, types.is_floating, types.is_boolean)
    )
    if numeric and not inner.null_count:
        return np.reshape(inner.to_numpy(zero_copy_only=False), shape)
    return list(column.to_pylist())
