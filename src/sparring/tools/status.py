"""Where a line stands, as `sparring status` and `sparring.run` report it."""

from dataclasses import asdict
from typing import Any

from sparring.arena.results import Alarm
from sparring.arena.stall import rejections_in_a_row
from sparring.common.errors import InputError
from sparring.common.redaction import redact_all
from sparring.loop.outcome import last_run
from sparring.reporting.champion import condition
from sparring.reporting.worlds import WorldChange, latest_world, world_changes
from sparring.store.generations import Row, read_rows
from sparring.store.line import Line
from sparring.store.records.checksummed_json import Document
from sparring.store.store import Store
from sparring.store.sweeps import SweepRecords


def sweep_status(store: Store, name: str) -> dict[str, Any]:
    from sparring.reporting.sweeps import results

    if not (record := SweepRecords(store, name).newest()):
        raise InputError(f"There is no sweep '{name}' in the store {store.uri}. Check --store.")
    last = redact_all(last_run(Line(store, name)))
    return results(record) | {"store": store.uri, "last_run": last}


class StandingAlarm(Alarm):
    generation: int
    """The generation whose evaluation raised it."""


class LineView(Document):
    """Where a line stands. The fields are those of `sparring run --json`."""

    line: str
    store: str
    champion: int
    """The generation that is served."""
    alarms: list[StandingAlarm]
    """What is known to be wrong with the champion, or with the latest night."""
    champion_scores: dict[str, float]
    """What the champion scored when it was last played."""
    champion_scored_in: int | None
    champion_scores_outdated: bool
    """Whether the world has changed since."""
    head: int
    """The generation that training goes on from."""
    pinned: bool
    waiting: list[int]
    """The generations that have passed the gate, and wait for approval."""
    rejections_in_a_row: int
    stalled: bool
    unfinished: int | None
    """A generation that has begun and not ended."""
    last_run: dict[str, Any] | None
    generations: list[Row]
    world_changes: list[WorldChange]
    damaged: list[str]
    """The stored objects that could not be read."""


def view_line(line: Line) -> LineView:
    registry = line.registry()
    rows = read_rows(line, registry)
    changes = world_changes(row.model_dump() for row in rows)
    following = registry.latest + 1
    rejections = rejections_in_a_row(rows)
    stall_after = line.newest_manifest(registry.latest).recipe["evaluate"]["stall_after"]
    return LineView(
        line=line.name,
        store=line.store.uri,
        champion=registry.champion,
        **redact_all(asdict(condition(rows, registry.champion, latest_world(changes)))),
        head=registry.head,
        pinned=registry.pinned,
        waiting=registry.waiting,
        rejections_in_a_row=rejections,
        stalled=rejections >= stall_after,
        unfinished=following if line.store.has(line.id(following, "plan")) else None,
        last_run=redact_all(last_run(line)),
        generations=rows,
        world_changes=changes,
        damaged=sorted(line.store.passed_over),
    )


def line_status(line: Line) -> dict[str, Any]:
    return view_line(line).model_dump()
