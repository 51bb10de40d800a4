"""The promote stage: the verdict becomes the registry's decision, then the generation's row."""

from sparring.arena.results import Evaluation
from sparring.common.errors import ConflictError
from sparring.loop.delivery import deliver
from sparring.loop.generation import Generation, require_own
from sparring.loop.run import Run, provenance
from sparring.methods.socket import prepare_method
from sparring.reporting import events
from sparring.store.decisions.in_force import is_served
from sparring.store.generations import Row, build_row, first_decision
from sparring.store.records.manifests import Manifest, timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Decision, Registry
from sparring.store.records.results import Trained
from sparring.store.upkeep.gone import gone, has_checkpoint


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
    events.emit("row", row=row.model_dump())
    return row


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
    promoted, waits, share, reason = False, False, None, verdict.reason
    if rolled_back:
        reason = "the line was rolled back while this generation was under way"
    elif fit and (verdict.passed or verdict.unjudged) and (trial := _canary_share(work, registry)):
        share = trial
    elif verdict.passed and registry.champion != work.plan.champion:
        reason = f"it beat generation {work.plan.champion}, which is no longer champion"
    elif verdict.passed and registry.pinned:
        waits, reason = True, f"it passed the gate, but generation {registry.champion} is pinned"
    elif verdict.passed and work.recipe.promotion.approval == "manual":
        waits = True
    elif (
        verdict.unjudged
        and work.recipe.production
        and not is_served(work.line, registry, registry.champion)
    ):
        reason = (
            "nothing is served yet, so there is no log to judge it by. To serve it unjudged: "
            f"sparring promote {work.line.name}@{work.number}"
        )
    else:
        promoted = verdict.passed

    decision = Decision(
        generation=work.number,
        promoted=promoted,
        reason=reason,
        run_id=work.run_id,
        waits=waits,
        canary_share=share,
    )
    # Training goes on from an import only if that has earned it.
    earned = verdict.passed or not work.plan.imported
    head = registry.head if rolled_back or not earned else work.number
    if not fit and not rolled_back:
        head = _sound_head(work, registry)
    return registry.deciding(decision, timestamp()).model_copy(update={"head": head})


def _canary_share(work: Generation, registry: Registry) -> float | None:
    """Nothing can be tried beside a champion that is not served."""
    canary = work.recipe.production and work.recipe.production.canary
    return canary.share if canary and is_served(work.line, registry, registry.champion) else None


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
