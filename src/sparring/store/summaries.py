"""Summaries: what many manifests say, in one object, so that an old line is as quick as a new one.

They are derived. One that is missing, damaged or out of date only costs the reads that it saves.
"""

from collections.abc import Callable
from typing import Any

from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.store import LINES


class _Stored(Document):
    entries: dict[str, Any]


class Summary:
    def __init__(self, line: Line, name: str) -> None:
        self._store, self._key = line.store, f"{LINES}{line.name}/summary-{name}.json"
        stored = self._store.load_sound(self._key, _Stored)
        self.entries = stored.entries if stored else None

    def save(self, entries: dict[str, Any]) -> None:
        if entries != self.entries:
            self._store.objects.put(self._key, seal(_Stored(entries=entries)))
            self._store.passed_over.pop(self._key, None)
            self.entries = entries


def by_generation(
    line: Line, name: str, latest: int, read: Callable[[int], Any], *, save: bool
) -> list[Any]:
    """`read` of generations 0 to `latest`, which is asked only for what the summary lacks.

    The latest may still gain a manifest, and a damaged one may be repaired, so neither is saved.
    """
    summary = Summary(line, name)
    known = {int(n): entry for n, entry in (summary.entries or {}).items() if int(n) < latest}
    unknown = [number for number in range(latest + 1) if number not in known]
    entries = known | dict(zip(unknown, line.store.each(read, unknown), strict=True))
    if save:
        damaged = {key.split("/")[2] for key in line.store.passed_over if key.startswith(LINES)}
        whole = [n for n in range(latest) if n in known or f"{n:06d}" not in damaged]
        summary.save({str(number): entries[number] for number in whole})
    return [entries[number] for number in range(latest + 1)]
