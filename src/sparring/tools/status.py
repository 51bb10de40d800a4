"""Where a line stands, as `sparring status` and `sparring.run` report it."""

from typing import Any

from sparring.arena.stall import rejections_in_a_row
from sparring.errors import InputError
from sparring.loop.outcome import last_run
from sparring.store.generations import read_rows
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import SweepRecords


def sweep_status(store: Store, name: str) -> dict[str, Any]:
    from sparring.reporting.sweeps import results

    if not (record := SweepRecords(store, name).newest()):
        raise InputError(f"There is no sweep '{name}' in the store {store.uri}. Check --store.")
    return results(record) | {"store": store.uri, "last_run": last_run(Line(store, name))}


def line_status(line: Line) -> dict[str, Any]:
    registry = line.registry()
    rows = read_rows(line, registry)
    following = registry.latest + 1
    rejections = rejections_in_a_row(rows)
    stall_after = line.newest_manifest(registry.latest).recipe["evaluate"]["stall_after"]
    return {
        "line": line.name,
        "store": line.store.uri,
        "champion": registry.champion,
        "head": registry.head,
        "pinned": registry.pinned,
        "waiting": registry.waiting,
        "rejections_in_a_row": rejections,
        "stalled": rejections >= stall_after,
        "unfinished": following if line.store.has(line.id(following, "plan")) else None,
        "last_run": last_run(line),
        "generations": [row.model_dump() for row in rows],
        "damaged": sorted(line.store.passed_over),
    }
