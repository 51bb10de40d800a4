"""What a line's runs add up to. It is derived from their outcomes, which pruning keeps."""

from sparring.store.line import Line
from sparring.store.outcomes import outcome_ids, outcome_summary
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest
from sparring.store.summaries import Summary


class Tally(Document):
    outcomes: int = 0
    last: str = ""
    """The id of the newest outcome that is counted."""
    first_ended: str | None = None
    last_succeeded: str | None = None
    state: str | None = None
    """That of the newest run, as are the next three."""
    run_id: str = ""
    run_hours: float = 0
    budget: float | None = None
    accelerator_hours: dict[str, float] = {}
    """By the month, in UTC and as `2026-01`, in which each run was reported."""


def read_tally(line: Line, *, save: bool = False) -> Tally:
    """Reads only the outcomes that the stored summary lacks."""
    summary, ids = Summary(line, "tally"), outcome_ids(line)
    tally = Tally.model_validate(summary.entries or {})
    if ids[tally.outcomes - 1 : tally.outcomes] != [tally.last]:
        tally = Tally()  # An outcome has come out of turn, or has been deleted.
    for outcome in line.store.sound(ids[tally.outcomes :]):
        tally = _with(tally, outcome)
    tally = tally.model_copy(update={"outcomes": len(ids), "last": "".join(ids[-1:])})
    if save:
        summary.save(tally.model_dump())
    return tally


def _with(tally: Tally, outcome: Manifest) -> Tally:
    summary, month = outcome_summary(outcome), outcome.created[:7]
    months, hours = dict(tally.accelerator_hours), summary.get("accelerator_hours", 0)
    # A report that is killed before it has closed its run records the same hours again.
    if hours and (outcome.run_id, hours) != (tally.run_id, tally.run_hours):
        months[month] = round(months.get(month, 0) + hours, 4)
    return Tally(
        first_ended=tally.first_ended or outcome.created,
        last_succeeded=outcome.created if summary["state"] == "succeeded" else tally.last_succeeded,
        state=summary["state"],
        run_id=outcome.run_id,
        run_hours=hours,
        budget=outcome.recipe.get("cluster", {}).get("monthly_accelerator_hours"),
        accelerator_hours=months,
    )
