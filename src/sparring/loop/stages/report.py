"""The end of a run, however it ended: outcome, retention, report page and webhook."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sparring.common.errors import SparringError
from sparring.common.redaction import redact_all
from sparring.loop.allowance import Drawn
from sparring.loop.delivery import about_champion
from sparring.loop.monitor.watching import monitor_in_run
from sparring.loop.outcome import OrchestratorReport, judge
from sparring.loop.run import RunRecord, provenance
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.reporting.champion import ended_alarms
from sparring.reporting.page.details import Details
from sparring.reporting.page.markdown import summary_markdown
from sparring.reporting.page.render import render_page
from sparring.reporting.page.several import render_sweep
from sparring.reporting.sweeps import conclusion, sweep_markdown
from sparring.reporting.view import Standing, view_line
from sparring.reporting.webhook import notify
from sparring.runtime import timing
from sparring.store.generations import Row, read_rows
from sparring.store.leases import open_runs, release
from sparring.store.line import Line
from sparring.store.outcomes import REPORT_BLOB, hangs, outcome_id, outcome_ids, run_id_of
from sparring.store.records.manifests import Manifest
from sparring.store.records.registry import Registry
from sparring.store.store import blob_key
from sparring.store.sweeps import SweepRecords, is_trial
from sparring.store.tally import read_tally
from sparring.store.upkeep.prune import prune
from sparring.store.watched import ALARM_KINDS

_DAMAGE_SHOWN = 20
_GENERATIONS_SHOWN = 100
"""Every run stores a page, so one that grew with the line would make the store grow faster."""
_NOTHING = "The run ended before the line had a generation. See its first step's log."


@dataclass(frozen=True)
class Finished:
    news: dict[str, Any]
    """The outcome, as the webhook gets it."""
    html: str = f"<!doctype html><title>Sparring</title><p>{_NOTHING}</p>"
    markdown: str = _NOTHING


def finish(
    line: Line,
    recipe: Recipe,
    run_id: str,
    seen: OrchestratorReport | None = None,
    *,
    in_a_run: bool = True,
) -> Finished:
    """Reports on a run that is over. Until that is done, the run stays open for the next one.

    The controller is not `in_a_run`, and nothing that is done for it may import the user's code.
    """
    seen = seen or OrchestratorReport()
    news: dict[str, Any] = {"line": line.name, "run_id": run_id}
    try:
        lease = open_runs(line).get(run_id)
        earlier = None if lease else reported(line).get(run_id)
        if earlier and (outcome := line.store.find_undamaged(earlier)):
            told = _news(line, outcome)  # This is the step's retry.
            return _pages(line, recipe, told) if in_a_run else Finished(told)
        news = redact_all(judge(line, run_id, lease, seen))
        news |= timing.split(line.store, run_id, lease, seen.submitted, seen.waited_until)
        if in_a_run:
            monitor_in_run(line, recipe)
        finished = _record(line, recipe, run_id, news, in_a_run and not is_trial(run_id))
        succeeded = news["state"] == "succeeded"
        if succeeded and recipe.retention.keep_generations and not recipe.sweep:
            prune(line, recipe.retention.keep_generations, provenance(recipe, run_id), apply=True)
    except Exception as error:
        # A store that cannot be reached is just what nobody would notice otherwise.
        cause = news.get("cause", "; ".join([*map(str, seen.failures), f"report: {error}"]))
        _tell(recipe, "failure", news | {"state": "failed", "cause": cause})
        raise
    news = finished.news
    for problem in line.store.passed_over.values():
        events.warn(f"Passed over: {problem}")
    if not succeeded:
        _tell(recipe, "failure", news)
    if news.get("promoted"):
        _tell(recipe, "promotion", news)
    # The monitor tells of the log's alarms and of canaries itself, once each.
    if (
        any(each["kind"] not in ALARM_KINDS for each in news.get("alarms", ()))
        and news["generations"]
    ):
        _tell(recipe, "alarm", news)
    waiting = [number for number in news.get("waiting", ()) if number in news["generations"]]
    if (
        waiting
        and recipe.promotion.approval == "manual"
        and waiting[-1] not in line.registry().canaries()
    ):
        _tell(recipe, "waiting", news | {"challenger": waiting[-1]})
    if succeeded and news.get("hangs"):
        _tell(recipe, "hang", news)
    if news.get("stalled") and news["generations"]:
        _tell(recipe, "stall", news)
    release(line, run_id)
    timing.remove_separate_sheets(line.store, run_id)
    if succeeded:
        line.store.objects.delete(RunRecord.key(run_id))
        if recipe.simulator_steps:
            line.store.objects.delete(Drawn.key(run_id))
    return finished


def reported(line: Line) -> dict[str, str]:
    """The id of each run's newest outcome."""
    return {run_id_of(outcome): outcome for outcome in outcome_ids(line)}


def finish_earlier_runs(
    line: Line, recipe: Recipe, run_id: str, known: Mapping[str, OrchestratorReport | None]
) -> None:
    """Reports on runs that had no exit handler, such as terminated ones.

    `known` has the runs that the orchestrator knows of, with None for one that is under way.
    """
    leases = open_runs(line)
    never_begun = known.keys() - leases.keys() - (reported(line).keys() if known else set())
    for earlier in [*sorted(never_begun), *leases]:
        over = known[earlier] is not None if earlier in known else not leases[earlier].is_alive()
        if over and earlier != run_id:
            try:
                finish(line, recipe, earlier, known.get(earlier))
            except SparringError as error:
                events.warn(f"The end of the run {earlier} could not be recorded: {error}")


def own_rows(line: Line, run_id: str) -> list[Row]:
    """The generations that a run decided on, with generation 0 if it decided on the first."""
    registry = _registry(line)
    rows = read_rows(line, registry) if registry else []
    own = [row for row in rows if row.generation and row.run_id == run_id]
    first = [row for row in rows[:1] if not row.generation]
    return first + own if own and own[0].generation == 1 else own


def _registry(line: Line) -> Registry | None:
    """A run that failed for a lost registry must still be recorded."""
    with line.store.skip_damaged():
        return line.find_registry()
    return None


def _record(
    line: Line, recipe: Recipe, run_id: str, news: dict[str, Any], with_pages: bool
) -> Finished:
    out = line.store.attempt(outcome_id(line, run_id))
    # Nothing leads to a trial's stored page, and `sparring report` makes one when it is wanted.
    pages = _pages(line, recipe, news) if with_pages else Finished(news)
    if pages.markdown != _NOTHING:
        out.write(REPORT_BLOB, pages.html.encode())
    if recipe.sweep and (newest := SweepRecords(line.store, line.name).newest()):
        if newest.best:
            news["best"] = newest.best.model_dump(mode="json")
        if newest.is_finished:
            news["conclusion"] = conclusion(newest)
    if registry := _registry(line):
        view = view_line(line, registry, save=is_trial(run_id))
        own = [row for row in view.generations if row.generation and row.run_id == run_id]
        crowned = [row.generation for row in own if row.state == "promoted"]
        news |= view.model_dump(include=set(Standing.model_fields)) | {
            "generations": [row.generation for row in own],
            "promoted": sorted(set(crowned) - registry.canaries().keys()),
            "ended_alarms": [alarm.model_dump() for alarm in ended_alarms(own, view.champion)],
        }
        news |= about_champion(line, recipe, registry.champion)
    if hung := hangs(line, run_id):
        news["hangs"] = [str(each) for each in hung]
    # The other runs' leases are recorded, so that `last_run` can tell a later renewal.
    if others := {run: each.when for run, each in open_runs(line).items() if run != run_id}:
        news["open_runs"] = others
    if damaged := sorted(line.store.passed_over):
        news["damaged"] = damaged[:_DAMAGE_SHOWN]
    inputs = [line.id(number, "train") for number in news.get("generations", ())]
    outcome = out.commit(provenance(recipe, run_id), "report", None, inputs, dict(news))
    read_tally(line, save=True)
    return Finished(_news(line, outcome), pages.html, pages.markdown)


def _pages(line: Line, recipe: Recipe, news: dict[str, Any]) -> Finished:
    if recipe.sweep and (newest := SweepRecords(line.store, line.name).newest()):
        return Finished(news, render_sweep(line.store, newest), sweep_markdown(newest))
    if not _registry(line):
        return Finished(news)
    details = Details(line, save=True)
    page = render_page(details, news, _GENERATIONS_SHOWN)
    return Finished(news, page, summary_markdown(details.view))


def _news(line: Line, outcome: Manifest) -> dict[str, Any]:
    if not (blob := outcome.blobs.get(REPORT_BLOB)):
        return outcome.summary
    return outcome.summary | {"report": line.store.objects.location(blob_key(outcome.id, blob))}


def _tell(recipe: Recipe, event: str, news: dict[str, Any]) -> None:
    try:
        notify(recipe.notify, event, news)
    except SparringError as error:
        events.warn(str(error))
