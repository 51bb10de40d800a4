"""Where along a line the world changed, so that scores before and after are kept apart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sparring.recipe.schema import in_world
from sparring.reporting.units import first_few
from sparring.store.generations import Row


def bears_on_scores(key: str, reads_data: bool) -> bool:
    """Whether a dotted key is part of the world. Data is only where agents are scored on it."""
    return in_world(key) or (reads_data and key == "data.sources")


@dataclass(frozen=True)
class WorldChange:
    generation: int
    """The first that was scored after the change."""
    keys: list[str]
    comparable: bool = False
    """Only `code` changed, and the champion's scores show that the edit left the world alone."""

    def __str__(self) -> str:
        if self.comparable:
            return "The code changed, but the champion scores exactly as it did."
        named = f" ({first_few(self.keys)})" if self.keys else ""
        # These two hold the agent as well as its world.
        if self.keys and all(key.partition(".")[0] in ("code", "params") for key in self.keys):
            return f"The world may have changed{named}, so scores before and after are kept apart."
        return f"The world changed{named}, so scores before and after do not compare."


class Worlds:
    """Follows a line's rows, oldest first.

    A row's `world` says whether the world changed. Its `changed` says how, and decides alone where
    there is no `world`. Those keys are relative to the parent, which a rollback moves.
    """

    def __init__(self) -> None:
        self._first: dict[str, Any] = {}
        """The values that keys had before any row changed them."""
        self._edits: dict[str, dict[str, Any]] = {}
        """By the end of a checkpoint's id: the keys changed since, with their values."""
        self._latest: dict[str, Any] = {}
        self._scored: tuple[Row, dict[str, Any]] | None = None
        """The last row that had scores, with its edits."""
        self._scores: dict[int | None, Mapping[str, float]] = {}
        """Each generation's latest scores in the present world."""

    def add(self, row: Row) -> WorldChange | None:
        """The change since the last row that had scores, if this one has any."""
        edits = self._follow(row)
        ours, theirs = row.scores, row.champion_scores
        if not (ours or theirs):
            return None
        change = self._change(row, edits)
        if change and not change.comparable:
            self._scores.clear()
        self._scored = row, edits
        self._scores[row.generation] = ours
        if theirs:
            self._scores[row.verdict.get("champion")] = theirs
        return change

    def _follow(self, row: Row) -> dict[str, Any]:
        edits = dict(self._edits.get((row.parent or "").partition("/")[2], self._latest))
        for key, (before, after) in row.changed.items():
            if bears_on_scores(key, reads_data=True):  # `_change` picks those that count.
                self._first.setdefault(key, before)
                edits[key] = after
        self._latest = self._edits[f"{row.generation:06d}/train"] = edits
        return edits

    def _change(self, row: Row, edits: dict[str, Any]) -> WorldChange | None:
        if self._scored is None:
            return None
        scored, earlier = self._scored
        before, after = self._first | earlier, self._first | edits
        keys = sorted(key for key in after if before[key] != after[key])
        if row.world_keys:
            parts = tuple(f"{part}." for part in (*row.world_keys, *scored.world_keys))
            keys = [key for key in keys if f"{key}.".startswith(parts)]
        else:
            on_data = row.verdict.get("gate") == "metric"
            keys = [key for key in keys if bears_on_scores(key, on_data)]
        if not (scored.world != row.world if scored.world and row.world else keys):
            return None
        # The champion meets the same seeds every night, except in games, which name no `score`.
        now, champion = row.champion_scores, row.verdict.get("champion")
        unmoved = row.score in now and now == self._scores.get(champion)
        return WorldChange(row.generation, keys, keys == ["code"] and unmoved)


def world_changes(rows: Iterable[Row]) -> list[WorldChange]:
    return list(filter(None, map(Worlds().add, rows)))


def latest_world(changes: Iterable[WorldChange]) -> int:
    """The generation from which on all scores compare with the newest."""
    return max((each.generation for each in changes if not each.comparable), default=0)
