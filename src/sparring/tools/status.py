"""Where a line stands, as `sparring status` and `sparring.run` report it."""

from dataclasses import asdict
from typing import Any

from sparring.arena.stall import rejections_in_a_row
from sparring.errors import InputError
from sparring.loop.outcome import last_run
from sparring.redaction import redact_all
from sparring.reporting.champion import condition
from sparring.reporting.worlds import latest_world, world_changes
from sparring.store.generations import read_rows
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import SweepRecords


def sweep_status(store: Store, name: str) -> dict[str, Any]:
    from sparring.reporting.sweeps import results

    if not (record := SweepRecords(store, name).newest()):
        raise InputError(f"There is no sweep '{name}' in the store {store.uri}. Check --store.")
    last = redact_all(last_run(Line(store, name)))
    return results(record) | {"store": store.uri, "last_run": last}


def line_status(line: Line) -> dict[str, Any]:
    registry = line.registry()
    rows = read_rows(line, registry)
    generations = [row.model_dump() for row in rows]
    changes = world_changes(generations)
    following = registry.latest + 1
    rejections = rejections_in_a_row(rows)
    stall_after = line.newest_manifest(registry.latest).recipe["evaluate"]["stall_after"]
    status = {
        "line": line.name,
        "store": line.store.uri,
        "champion": registry.champion,
        **asdict(condition(rows, registry.champion, latest_world(changes))),
        "head": registry.head,
        "pinned": registry.pinned,
        "waiting": registry.waiting,
        "rejections_in_a_row": rejections,
        "stalled": rejections >= stall_after,
        "unfinished": following if line.store.has(line.id(following, "plan")) else None,
        "last_run": last_run(line),
        "generations": generations,
        "world_changes": [asdict(change) for change in changes],
        "damaged": sorted(line.store.passed_over),
    }
    return status | redact_all({key: status[key] for key in ("last_run", "alarms")})
