"""Keeping the files that a line has forgotten out of its datasets, while the sources hold them."""

from collections.abc import Collection, Iterable

from sparring.common.errors import InputError
from sparring.data.pieces import Piece, covered
from sparring.data.reader import ForgottenRows
from sparring.data.sources import SourceFile
from sparring.reporting import events
from sparring.store.forgotten import forgotten, names_in_order
from sparring.store.line import Line

_NAMES_SHOWN = 5


class Exclusion:
    def __init__(self, line: Line) -> None:
        self._line, self._orders = line, forgotten(line)
        files = self._files = [file for each in self._orders for file in each.order.files]
        self._hashes = {each for file in files for each in (file.fingerprint, file.version)}
        self._names = {file.name for file in files}
        self.spans = {file.span for file in files if file.span}

    def rows(self) -> ForgottenRows:
        names = (names_in_order(self._line, each.manifest.id) for each in self._orders)
        return ForgottenRows(
            {file.passage for file in self._files if file.passage},
            {file.unordered for file in self._files if file.unordered},
            [each for each in names if len(each)],
        )

    def add_lines(self, logs: Iterable[list[Piece]]) -> None:
        """A copy of a log may be cut into other pieces than those that were forgotten."""
        self._hashes.update(each.fingerprint for own in logs for each in covered(own, self.spans))

    def remaining(
        self, sources: dict[str, list[SourceFile]], stored: Collection[str]
    ) -> dict[str, list[SourceFile]]:
        """The sources less what is forgotten. `stored` are the fingerprints that datasets hold."""
        if not self._hashes:
            return sources
        kept, left_out, changed = dict[str, list[SourceFile]](), set[str](), set[str]()
        for source, files in sources.items():
            for file in files:
                is_new = file.fingerprint not in stored
                traces = file.traces() if is_new else {}  # They may cost a download.
                name = traces.get("path", file.name)
                if self._hashes & {file.fingerprint, traces.get("content")}:
                    left_out.add(name)
                    continue
                kept.setdefault(source, []).append(file)
                if is_new and name in self._names and not (isinstance(file, Piece) and file.start):
                    changed.add(name)
        if not kept:
            raise InputError(
                f"The sources hold only what '{self._line.name}' has forgotten: "
                f"{some(left_out)}. Mend that, or add other data."
            )
        if left_out:
            events.emit("note", message=f"Forgotten data is left out: {some(left_out)}")
        if changed:
            events.warn(f"Changed since it was forgotten, and read again: {some(changed)}.")
        return kept


def some(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + more
