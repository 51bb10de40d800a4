"""What a tracker does. Users add their own through the `sparring.trackers` entry point."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from sparring.store.exports import Export

Row = dict[str, float]
"""Numbers by name, with `update` and `generation` among them."""


@dataclass(frozen=True)
class TrackedLine:
    name: str
    id: str
    """The same in every step of every run, and another for a new line of the same name."""
    description: str
    recipe: dict[str, Any]
    """Without the sections that hold private addresses."""
    store: str


class Tracker(ABC):
    """Each step builds one in a process of its own, so it is free to block, raise or crash."""

    def __init__(self, line: TrackedLine, settings: dict[str, Any]) -> None:
        self.line, self.settings = line, settings

    @abstractmethod
    def log(self, rows: list[Row]) -> None:
        """A step that resumes repeats some updates."""

    def set_champion(self, export: Export) -> None:  # noqa: B027
        """Called after each decision and rollback, also if the champion has not changed."""

    def close(self, succeeded: bool) -> None:  # noqa: B027
        """The step is over."""
