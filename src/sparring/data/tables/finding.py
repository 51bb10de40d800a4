"""The logs in a source."""

from pathlib import Path

from sparring.data.pieces import Piece
from sparring.data.sources import LocalFile, SourceFile, list_source, path_below
from sparring.data.tables.files import Table, is_table, open_table
from sparring.data.tables.minari import Minari, MinariFolder, grouped, may_be_minari


def may_be_log(name: str) -> bool:
    return is_table(name) or may_be_minari(name)


def find_logs(source: str, scratch: Path | None, exclude: str | None) -> list[SourceFile]:
    """The tables and Minari datasets under a source, or the file of any name that it is."""
    files = list_source(source, may_be_log, scratch=scratch, exclude=exclude)
    for file in files:
        if isinstance(file, LocalFile):
            file.stamp_by_times()
    datasets, others = grouped(files)
    return datasets + [f for f in others if is_table(f.name) or not path_below(source, f)]


def open_log(file: Piece, decimal: str = "auto") -> Table:
    if isinstance(file.whole, MinariFolder):
        return Minari(file, file.whole)
    return open_table(file, decimal)
