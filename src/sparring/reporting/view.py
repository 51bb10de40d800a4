"""Where a line stands: the one view of it that every table, page and message shows."""

from itertools import takewhile
from typing import Any

from sparring.common.redaction import redact, redact_all
from sparring.reporting.champion import Condition, condition
from sparring.reporting.worlds import WorldChange, latest_world, world_changes
from sparring.store.generations import Row, read_rows
from sparring.store.line import Line
from sparring.store.records.registry import Canary, Registry
from sparring.store.watched import canaries, newest_canary, read_watch


class Standing(Condition):
    """The part of the view that a run's outcome and the webhook repeat."""

    line: str
    """The line's name."""
    champion: int
    """The generation that is served."""
    waiting: list[int]
    """The generations that have passed the gate, and wait for approval."""
    rejections_in_a_row: int
    """A challenger that passed but was held back, as by a pin, ends the count. So does one that
    nothing could judge."""
    stalled: bool
    """Whether those rejections have reached `evaluate.stall_after`."""
    canary: Canary | None = None
    """The trial under way in production, or else the last that has ended."""
    next_canary: int | None = None
    """The generation that waits for its trial."""


class LineView(Standing):
    """Where a line stands. The fields are those of `sparring status --json`."""

    store: str
    """The address of the line's store."""
    champion_reason: str
    """Why the champion was given its place."""
    head: int
    """The generation that training goes on from."""
    pinned: bool
    """Whether `sparring pin` keeps the champion where it is."""
    unfinished: int | None
    """A generation that has begun and not ended."""
    last_run: dict[str, Any] | None
    """The outcome of the newest run, if one is recorded."""
    generations: list[Row]
    """A row for each generation, oldest first, with its `generation`, `state` and `scores`."""
    world_changes: list[WorldChange]
    """The changes to the world in which agents are scored. Scores across one do not compare."""
    damaged: list[str]
    """The stored objects that could not be read."""
    accelerator_hours: dict[str, float] = {}
    """By month, as `2026-01`."""
    budget: float | None = None
    """The last run's `cluster.monthly_accelerator_hours`."""

    @property
    def score_names(self) -> list[str]:
        """The scores of the newest generations come first."""
        return list(dict.fromkeys(name for row in self.generations[::-1] for name in row.scores))

    @property
    def unjudged(self) -> Row | None:
        """The newest generation, if nothing could judge it and nobody has promoted it."""
        newest = (row for row in self.generations[-1:] if row.generation != self.champion)
        return next((row for row in newest if row.state == "unjudged"), None)

    @property
    def worlds(self) -> dict[int, WorldChange]:
        """Each change, by the first generation that was scored after it."""
        return {change.generation: change for change in self.world_changes}


def view_line(
    line: Line, registry: Registry, last_run: dict[str, Any] | None = None, *, save: bool = False
) -> LineView:
    """With `save`, the line's stored summary of its rows is brought up to date."""
    rows = read_rows(line, registry, save=save)
    changes = world_changes(rows)
    decided = (row for row in reversed(rows) if row.state not in ("canary", "queued"))
    rejections = sum(1 for _ in takewhile(_failed_the_gate, decided))
    stall_after = line.newest_manifest(registry.latest).recipe["evaluate"]["stall_after"]
    found = condition(rows, registry.champion, latest_world(changes)).model_dump()
    if watched := read_watch(line):
        found["alarms"] += [alarm.model_dump() for alarm in watched.alarms]
    return LineView(
        **redact_all(found),
        canary=newest_canary(canaries(registry, watched)),
        next_canary=registry.next_canary and registry.next_canary.generation,
        line=line.name,
        champion=registry.champion,
        waiting=registry.waiting,
        rejections_in_a_row=rejections,
        stalled=rejections >= stall_after,
        store=line.store.uri,
        champion_reason=redact(registry.crowning.reason),
        head=registry.head,
        pinned=registry.pinned,
        unfinished=line.unfinished(registry),
        last_run=redact_all(last_run),
        generations=rows,
        world_changes=changes,
        damaged=sorted(line.store.passed_over),
    )


def _failed_the_gate(row: Row) -> bool:
    let_through = row.promoted or row.verdict.get("passed") or row.verdict.get("unjudged")
    return row.state == "rejected" or not let_through
