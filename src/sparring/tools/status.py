"""A line or a sweep with its last run, as `sparring status` and `sparring.run` report it."""

from typing import Any

from sparring.common.errors import InputError, SparringError
from sparring.common.redaction import redact_all
from sparring.loop.outcome import last_run
from sparring.reporting.messages import about_last_run
from sparring.reporting.view import LineView, view_line
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import SweepRecords
from sparring.store.tally import read_tally


def sweep_status(store: Store, name: str) -> dict[str, Any]:
    from sparring.reporting.sweeps import results

    if not (record := SweepRecords(store, name).newest()):
        raise InputError(f"There is no sweep '{name}' in the store {store.uri}. Check --store.")
    last = redact_all(last_run(Line(store, name)))
    return results(record) | {"store": store.uri, "last_run": last}


def line_view(line: Line) -> LineView:
    """A line whose first ingest has not succeeded has no view, so the error tells of that run."""
    last, registry = last_run(line), line.find_registry()
    if not registry and (news := about_last_run(redact_all(last))):
        raise SparringError(f"'{line.name}' has no generation yet, and {news}")
    tally = read_tally(line)
    spent = tally.model_dump(include={"accelerator_hours", "budget"})
    return view_line(line, registry or line.registry(), last).model_copy(update=spent)


def line_status(line: Line) -> dict[str, Any]:
    return line_view(line).model_dump()
