"""The promote stage: the verdict becomes the registry's decision, then the generation's row."""

from typing import NamedTuple

from sparring.arena.results import Evaluation, Verdict
from sparring.common.errors import ConflictError
from sparring.loop.delivery import deliver
from sparring.loop.generation import Generation, require_own
from sparring.loop.run import Run, provenance
from sparring.methods.socket import prepare_method
from sparring.reporting import events
from sparring.reporting.worlds import world_changes
from sparring.store.decisions.in_force import is_served
from sparring.store.generations import Row, build_row, first_decision, read_rows
from sparring.store.records.manifests import Manifest, timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Decision, Registry
from sparring.store.records.results import Trained
from sparring.store.upkeep.gone import gone, has_checkpoint

_ROLLED_BACK = "the line was rolled back while this generation was under way"


class _Outcome(NamedTuple):
    """What a `Decision` says of its generation."""

    reason: str
    promoted: bool = False
    waits: bool = False
    canary_share: float | None = None


def promote(work: Generation) -> Manifest:
    if not work.store.has(work.line.id(0, "promote")):
        with work.store.skip_damaged():
            first = work.other(0)
            _record(first, first_decision(first.manifest("train").run_id))
    if not (finished := work.find("promote")):
        decision = work.line.update(lambda registry: _decide(work, registry)).decision
        finished = _record(work, decision)
    require_own(finished, work.run_id)
    return finished


def promote_and_deliver(work: Generation, run: Run) -> Row:
    """After the decision, the trackers get the generation's scores and the champion goes out."""
    row, recipe = promote(work).result(Row), work.recipe
    if recipe.export_format:  # This process may go on to train, and JAX's devices are set once.
        prepare_method(recipe, work.store)
    logged = {"update": row.updates, "generation": work.number, "promoted": float(row.promoted)}
    logged |= {f"score/{name}": value for name, value in row.scores.items()}
    deliver(work.line, recipe, provenance(recipe, run.id), [logged])
    if work.number == 1 and (first := work.store.find_undamaged(work.line.id(0, "promote"))):
        events.emit("row", row=first.result(Row).model_dump())
    follows_on = row.parent == work.line.id(work.number - 1, "train") and not row.changed
    if work.number == run.first or not follows_on:
        _tell_of_another_world(work)
    events.emit("row", row=row.model_dump())
    return row


def _tell_of_another_world(work: Generation) -> None:
    """It reads all rows, as `status` does: each names only what changed since its own parent."""
    for change in world_changes(read_rows(work.line, work.line.registry())):
        if change.generation == work.number:
            events.emit("note", message=str(change))


def _decide(work: Generation, registry: Registry) -> Registry:
    if registry.latest == work.number:
        return registry
    if registry.latest > work.number:
        raise ConflictError(
            f"Another run has taken '{work.line.name}' on to generation {registry.latest}, so this "
            "one stops. Nothing is lost; run one at a time."
        )
    verdict = work.manifest("evaluate").result(Evaluation).verdict
    fit = not (verdict.unfit or work.manifest("train").result(Trained).abandoned)
    rolled_back = registry.rollbacks() != work.plan.rollbacks
    outcome = _Outcome(_ROLLED_BACK) if rolled_back else _outcome(work, registry, verdict, fit)
    decision = Decision(generation=work.number, run_id=work.run_id, **outcome._asdict())
    # Training goes on from an import only if that has earned it.
    earned = verdict.passed or not work.plan.imported
    head = registry.head if rolled_back or not earned else work.number
    if not fit and not rolled_back:
        head = _sound_head(work, registry)
    return registry.deciding(decision, timestamp()).model_copy(update={"head": head})


def _outcome(work: Generation, registry: Registry, verdict: Verdict, fit: bool) -> _Outcome:
    production = work.recipe.production
    if production and (verdict.unjudged or (verdict.passed and production.canary)):
        served = is_served(work.line, registry, registry.champion)
        if served and fit and production.canary:
            return _Outcome(verdict.reason, canary_share=production.canary.share)
        if not (served or verdict.passed):
            return _Outcome(
                "nothing is served yet, so there is no log to judge it by. To serve it unjudged: "
                f"sparring promote {work.line.name}@{work.number}"
            )
    if not verdict.passed:
        return _Outcome(verdict.reason)
    if registry.champion != work.plan.champion:
        return _Outcome(f"it beat generation {work.plan.champion}, which is no longer champion")
    if registry.pinned:
        reason = f"it passed the gate, but generation {registry.champion} is pinned"
        return _Outcome(reason, waits=True)
    waits = work.recipe.promotion.approval == "manual"
    return _Outcome(verdict.reason, promoted=not waits, waits=waits)


def _sound_head(work: Generation, registry: Registry) -> int:
    """The head, or its nearest ancestor that did not fail to score, or else the champion.

    Earlier releases trained on from a checkpoint that could not be scored, which fails every night.
    """
    line, number = work.line, registry.head
    ancestors = {line.id(each, "train"): each for each in range(number)}
    with work.store.skip_damaged():
        while number not in (0, registry.champion):
            found = line.manifest(number, "evaluate").result(Evaluation)
            if found.scores or found.verdict.unjudged:
                break
            number = ancestors.get(line.manifest(number, "plan").result(Plan).parent or "", 0)
            if not (number and has_checkpoint(gone(line), line.id(number, "train"), to_train=True)):
                number = registry.champion
    return number


def _record(work: Generation, decision: Decision) -> Manifest:
    inputs = [work.id(step) for step in ("train", "evaluate") if work.find(step)]
    row = build_row(work.line, decision)
    return work.commit(work.attempt("promote"), "promote", inputs, row.model_dump())
