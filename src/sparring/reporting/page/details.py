"""What the page shows of a line beyond its view: evaluations, ratings, series and a replay."""

import json
import re
from functools import cached_property
from itertools import accumulate
from typing import Any

from sparring.arena.ratings import Entrant, Rating, anchor_of, fit_ratings
from sparring.arena.results import EXHIBIT_BLOB, Evaluation, Tally
from sparring.recipe.migrations import with_todays_keys
from sparring.reporting.page.charts import Point
from sparring.reporting.page.series import METRICS_BLOB, join_series, read_series
from sparring.reporting.view import view_line
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.store import LINES
from sparring.store.summaries import by_generation
from sparring.store.upkeep.gone import gone
from sparring.store.watched import read_watch


class Details:
    def __init__(self, line: Line, *, save: bool = False) -> None:
        """With `save`, the line's stored summaries are brought up to date."""
        self.line, self._save = line, save
        self.registry = line.registry()
        self.view = view_line(line, self.registry, save=save)
        self.watched = read_watch(line)
        self.recipe = with_todays_keys(line.newest_manifest(self.registry.latest).recipe)

    @property
    def left_out(self) -> list[str]:
        """The damage that was met so far. The page is most needed when something is wrong."""
        return [
            re.sub(r"/[0-9a-f]{12}/", "/", key).removeprefix(LINES)
            for key in self.line.store.passed_over
        ]

    @cached_property
    def ever_champion(self) -> frozenset[int]:
        return frozenset(event.champion for event in self.registry.history)

    @cached_property
    def evaluations(self) -> dict[int, Evaluation]:
        return {
            number: Evaluation.model_validate(details["evaluation"])
            for number, details in enumerate(self._by_generation)
            if details["evaluation"]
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
        """What training logged."""
        return join_series(
            (each["series"] for each in self._by_generation[1:]), self.registry.latest
        )

    @property
    def rollbacks_seen(self) -> list[int]:
        """By each generation's plan."""
        return list(accumulate((each["rollbacks"] for each in self._by_generation), max))

    def replay(self) -> dict[str, Any] | None:
        """The champion's game, or the newest challenger's episode, which shows why it fails."""
        numbers = [self.registry.champion, self.registry.latest]
        for number in dict.fromkeys(numbers if self.matches else reversed(numbers)):
            manifest = self.line.store.find_undamaged(self.line.id(number, "evaluate"))
            if manifest and (data := self._read(manifest, EXHIBIT_BLOB)):
                replay = {**json.loads(data), "generation": number}
                return replay if replay["steps"] else None
        return None

    @cached_property
    def _by_generation(self) -> list[dict[str, Any]]:
        """What the page needs of each generation, beyond its row."""
        latest = self.registry.latest
        return by_generation(self.line, "page", latest, self._read_details, save=self._save)

    def _read_details(self, number: int) -> dict[str, Any]:
        line, details = self.line, dict[str, Any](series={}, rollbacks=0, evaluation=None)
        with line.store.skip_damaged():
            details["rollbacks"] = line.manifest(number, "plan").result(Plan).rollbacks
        with line.store.skip_damaged():
            log = self._read(line.manifest(number, "train"), METRICS_BLOB)
            details["series"] = read_series(number, log or b"")
        with line.store.skip_damaged():
            evaluation = (line.manifest if number else line.find)(number, "evaluate")
            details["evaluation"] = evaluation and evaluation.summary
        return details

    @cached_property
    def _gone(self) -> dict[str, list[str]]:
        return gone(self.line)

    def _read(self, manifest: Manifest, name: str) -> bytes | None:
        if name in manifest.blobs and name not in self._gone.get(manifest.id, ()):
            with self.line.store.skip_damaged():
                return self.line.store.read(manifest, name)
        return None
