"""The end of a run, however it ended: outcome, retention, report, and a word to whoever cares."""

from dataclasses import dataclass
from typing import Any

from sparring.arena.stall import rejections_in_a_row
from sparring.errors import SparringError
from sparring.loop.run import provenance
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.reporting.page.markdown import summary_markdown
from sparring.reporting.page.render import render_report
from sparring.reporting.webhook import notify
from sparring.store.generations import Row, read_rows
from sparring.store.line import Line
from sparring.store.outcomes import REPORT_BLOB, failure_causes, outcome_id
from sparring.store.store import blob_key
from sparring.store.upkeep.prune import prune


@dataclass(frozen=True)
class Finished:
    html: str
    markdown: str


def finish(line: Line, recipe: Recipe, run_id: str, state: str, detail: str = "") -> Finished:
    """`state` is KFP's: SUCCEEDED, FAILED or CANCELLED. `detail` is what KFP knows of a failure."""
    succeeded = state == "SUCCEEDED"
    news: dict[str, Any] = {"line": line.name, "run_id": run_id, "state": state.lower()}
    try:
        if not succeeded:
            news["cause"] = "; ".join(failure_causes(line, run_id)) or detail or state.lower()
        finished = _record(line, recipe, run_id, news)
        if succeeded and recipe.retention.keep_generations:
            prune(line, recipe.retention.keep_generations, provenance(recipe, run_id), apply=True)
    except Exception as error:
        # A store that cannot be reached is just what nobody would notice otherwise.
        _tell(recipe, "failure", news | {"state": "failed", "cause": news.get("cause", str(error))})
        raise
    if not succeeded:
        _tell(recipe, "failure", news)
    if news.get("promoted"):
        _tell(recipe, "promotion", news)
    if news.get("stalled") and news["generations"]:
        _tell(recipe, "stall", news)
    return finished


def _record(line: Line, recipe: Recipe, run_id: str, news: dict[str, Any]) -> Finished:
    out = line.store.attempt(outcome_id(line, run_id))
    own: list[Row] = []
    if registry := line.find_registry():
        rows = read_rows(line, registry)
        own = [row for row in rows[1:] if row.run_id == run_id]
        rejections = rejections_in_a_row(rows)
        news |= {
            "champion": registry.champion,
            "generations": [row.generation for row in own],
            "promoted": [row.generation for row in own if row.promoted],
            "rejections_in_a_row": rejections,
            "stalled": rejections >= recipe.evaluate.stall_after,
        }
        finished = Finished(render_report(line), summary_markdown(line))
        out.write(REPORT_BLOB, finished.html.encode())
    else:
        nothing = "The run ended before the line had a generation. See its first step's log."
        finished = Finished(f"<!doctype html><title>Sparring</title><p>{nothing}</p>", nothing)
    inputs = [line.id(row.generation, "train") for row in own]
    outcome = out.commit(provenance(recipe, run_id), "report", None, inputs, dict(news))
    if blob := outcome.blobs.get(REPORT_BLOB):
        news["report"] = line.store.objects.location(blob_key(outcome.id, blob))
        events.emit("report", location=news["report"])
    return finished


def _tell(recipe: Recipe, event: Any, news: dict[str, Any]) -> None:
    try:
        notify(recipe.notify, event, news)
    except SparringError as error:
        events.warn(str(error))
