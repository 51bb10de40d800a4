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
    """Receives a line's metrics. An entry point in `sparring.trackers` names a subclass.

    Each step builds one in a process of its own, so it is free to block, raise or crash.
    """

    def __init__(self, line: TrackedLine, settings: dict[str, Any]) -> None:
        """`line` has the line's `name`, `id` and `recipe`, and `settings` come from `trackers`."""
        self.line, self.settings = line, settings

    @abstractmethod
    def log(self, rows: list[Row]) -> None:
        """Takes rows of numbers by name, with `update` and `generation` among them.

        A step that resumes repeats some updates.
        """

    def set_champion(self, export: Export) -> None:  # noqa: B027
        """Called after each decision and rollback, also if the champion has not changed."""

    def close(self, succeeded: bool) -> None:  # noqa: B027
        """Called when the step is over."""
