"""What the store knows about a line, read once for the page and for the Markdown summary."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from sparring.arena.ratings import Entrant, Rating, anchor_of, fit_ratings
from sparring.arena.results import EXHIBIT_BLOB, Evaluation, Tally
from sparring.arena.stall import rejections_in_a_row, stalled
from sparring.reporting.page.charts import Point
from sparring.reporting.page.series import MAX_POINTS, METRICS_BLOB, evenly, read_series
from sparring.store.generations import read_rows
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.registry import Event
from sparring.store.store import LINES
from sparring.store.upkeep.gone import gone

_LOG_BYTES = 8 << 20
_PARALLEL_READS = 16


class LineSummary:
    def __init__(self, line: Line) -> None:
        self.line = line
        self.registry = line.registry()
        self.rows = read_rows(line, self.registry)
        self.recipe = line.newest_manifest(self.registry.latest).recipe

    @property
    def damaged(self) -> list[str]:
        """What was left out so far. The page is most needed when something is wrong."""
        return [
            re.sub(r"/[0-9a-f]{12}/", "/", key).removeprefix(LINES)
            for key in self.line.store.passed_over
        ]

    @property
    def promotion_event(self) -> Event:
        """The event that gave the champion its place."""
        return next(e for e in reversed(self.registry.history) if e.action not in ("pin", "unpin"))

    @property
    def stall(self) -> int:
        """The rejections in a row, if they are enough to count as a stall; else 0."""
        is_stalled = stalled(self.rows, self.recipe["evaluate"]["stall_after"])
        return rejections_in_a_row(self.rows) if is_stalled else 0

    @cached_property
    def ever_champion(self) -> frozenset[int]:
        return frozenset(event.champion for event in self.registry.history)

    @cached_property
    def score_names(self) -> list[str]:
        """Those of the newest generations first."""
        return list(dict.fromkeys(name for row in reversed(self.rows) for name in row.scores))

    @cached_property
    def evaluations(self) -> dict[int, Evaluation]:
        return {
            number: Evaluation.model_validate(manifest.summary)
            for number, manifest in self._evaluate_manifests.items()
        }

    @cached_property
    def matches(self) -> dict[int, list[Tally]]:
        return {
            number: found.matches for number, found in self.evaluations.items() if found.matches
        }

    @cached_property
    def ratings(self) -> dict[Entrant, Rating]:
        return fit_ratings(self.matches)

    @property
    def anchor(self) -> Entrant:
        return anchor_of(self.matches)

    def series(self) -> dict[str, list[Point]]:
        """What training logged; of a long line, in generations spread over its length."""
        numbers = evenly(range(1, self.registry.latest + 1), MAX_POINTS)
        trained = self.line.store.sound([self.line.id(number, "train") for number in numbers])
        logged = [
            (manifest.generation or 0, manifest)
            for manifest in trained
            if METRICS_BLOB in manifest.blobs
        ]
        if size := sum(manifest.blobs[METRICS_BLOB].size for _, manifest in logged):
            logged = evenly(logged, max(2, len(logged) * _LOG_BYTES // size))
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            logs = pool.map(lambda entry: (entry[0], self._read(entry[1], METRICS_BLOB)), logged)
            return read_series({number: log for number, log in logs if log})

    def replay(self) -> dict[str, Any] | None:
        """The champion's game or episode, or else the newest generation's."""
        for number in dict.fromkeys([self.registry.champion, self.registry.latest]):
            manifest = self._evaluate_manifests.get(number)
            if manifest and (data := self._read(manifest, EXHIBIT_BLOB)):
                replay = {**json.loads(data), "generation": number}
                return replay if replay["steps"] else None
        return None

    @cached_property
    def _evaluate_manifests(self) -> dict[int, Manifest]:
        numbers = [row.generation for row in self.rows if row.verdict or not row.generation]
        found = self.line.store.sound([self.line.id(number, "evaluate") for number in numbers])
        return {manifest.generation or 0: manifest for manifest in found}

    @cached_property
    def _gone(self) -> dict[str, list[str]]:
        return gone(self.line)

    def _read(self, manifest: Manifest, name: str) -> bytes | None:
        if name in manifest.blobs and name not in self._gone.get(manifest.id, ()):
            with self.line.store.passing_over():
                return self.line.store.read(manifest, name)
        return None
