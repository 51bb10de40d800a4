"""What the monitor has found in a line's log. If it is lost, the log is read again."""

from typing import Any

from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document
from sparring.store.records.registry import Canary, Registry
from sparring.store.store import LINES

ALARM_KINDS = ("falling-rewards", "changed-inputs", "outside-space", "missing-rewards", "stopped")


class LogAlarm(Document):
    kind: str
    text: str
    generation: int
    """The one that it speaks of, or else the champion at the time."""


class Watched(Document):
    checked: float
    """When the monitor last read the log, in seconds since the epoch."""
    decisions: int = 0
    rewards: int = 0
    alarms: list[LogAlarm] = []
    canary: Canary | None = None
    """The trial that was under way, with its figures so far."""
    returns: list[tuple[float, int, int, float]] = []
    """By stretch of time and generation: its start, the generation, episodes and mean return."""
    state: dict[str, Any]
    """Where the next pass goes on."""


def watched_key(line: Line) -> str:
    return f"{LINES}{line.name}/summary-monitor.json"


def read_watch(line: Line) -> Watched | None:
    """None if nothing has monitored the line."""
    return line.store.load_sound(watched_key(line), Watched)


def canaries(registry: Registry, watched: Watched | None) -> dict[int, Canary]:
    """The registry's trials, with the monitor's figures for the one under way."""
    trials, live = registry.canaries(), watched and watched.canary
    if live and registry.canary and live.generation == registry.canary.generation:
        trials[live.generation] = live
    return trials


def newest_canary(trials: dict[int, Canary]) -> Canary | None:
    """The trial under way, or else the last that has ended."""
    return next((each for each in reversed(trials.values()) if each.began), None)
