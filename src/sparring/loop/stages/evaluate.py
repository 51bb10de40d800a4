"""The evaluate stage: a challenger's tournament, and the verdict that the promote stage acts on."""

import json
from contextlib import closing
from typing import Any

from sparring.arena.collapse import collapse
from sparring.arena.evidence import Challenge, Evidence
from sparring.arena.faults import RefereeError
from sparring.arena.metrics import run_chain
from sparring.arena.referees import Referee
from sparring.arena.results import CHAIN_BLOB, EXHIBIT_BLOB, Alarm, Evaluation
from sparring.arena.tournament import Judgement, forfeit, judge
from sparring.common.errors import InputError
from sparring.common.redaction import redact, redact_all
from sparring.envs.meter import CutShortError
from sparring.loop.exports import export_fault
from sparring.loop.generation import Generation
from sparring.loop.rivals import Rivals
from sparring.loop.run import Run
from sparring.loop.stages.promote import promote
from sparring.methods.socket import method_class, open_method
from sparring.reporting import events
from sparring.reporting.page import replays
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained
from sparring.store.sweeps import is_trial

_MOST_SUMMARISED = 50
_OF_THE_SCORER = ("code", "evaluate", "params", "watchdog")


def evaluate_or_mend(work: Generation, run: Run) -> Evaluation:
    """Evaluates by the plan or, if the plan's referee can score nothing, by the run's recipe.

    A plan freezes the user's scorer and its data, so a fault in either would come back every night.
    """
    try:
        manifest = evaluate(work)
    except RefereeError:
        tonight = {key: value for key, value in run.recipe if key in _OF_THE_SCORER}
        mended = work.other(work.number)
        mended.recipe = work.recipe.model_copy(update=tonight)
        mended.plan = work.plan.model_copy(update={"held_out": run.held_out})
        if (mended.recipe.to_json(), mended.plan) == (work.recipe.to_json(), work.plan):
            raise
        events.warn(
            f"The scorer that generation {work.number} began with does not work, so this run's is "
            "used."
        )
        manifest = evaluate(mended)
    found = manifest.result(Evaluation)
    events.emit("verdict", scores=found.scores, reason=found.verdict.reason)
    return found


def evaluate(work: Generation) -> Manifest:
    """Evaluates a trained generation, unless that is done; and generation 0, if nobody has."""
    if done := work.find("evaluate"):
        return done
    with closing(open_method(work.recipe, work.store).referee(work.experience)) as referee:
        if work.number > 0 and not work.store.has(work.line.id(0, "evaluate")):
            with work.store.skip_damaged():
                _evaluate(work.other(0), referee, work)
        manifest, setting_error = _evaluate(work, referee, work)
    if setting_error and work.number > 0:
        # The generation is closed first, since its plan is frozen and the next run must plan anew.
        promote(work)
        raise InputError(f"{setting_error}. Generation {work.number} is rejected.")
    return manifest


def _evaluate(work: Generation, referee: Referee, home: Generation) -> tuple[Manifest, str | None]:
    """`home` is the generation by whose recipe and data the referee was built."""
    world = home.recipe.world_settings()
    attempt, progress = work.attempt("evaluate"), work.progress("evaluate")
    settings, inputs = work.recipe.evaluate, [work.id("train"), *home.plan.held_out]
    if work.manifest("train").result(Trained).finite:
        rivals = Rivals(work)
        challenge = rivals.challenge(referee, progress)
        inputs += [work.line.id(number, "train") for number in challenge.rivals]
        judgement = judge(referee, challenge, rivals.past())
        if work.number > 0:
            reviewed = _review(work, referee, challenge, rivals, judgement)
            judgement = judgement._replace(evaluation=reviewed)
    else:
        reason = "training diverged: a weight or a loss is not finite"
        judgement = forfeit(referee, settings, work.plan.champion, reason)
    evaluation, evidence, setting_error = judgement
    for name, text in evidence.files.items():
        attempt.write(name, redact(text).encode())
    if evidence.scores and not is_trial(work.run_id) and (replay := evidence.replay()):
        attempt.write(EXHIBIT_BLOB, json.dumps(replays.redacted(replay), allow_nan=False).encode())
    if evidence.scores and settings.metrics:
        results = _metrics(work, evidence)
        attempt.write(CHAIN_BLOB, json.dumps(redact_all(results), allow_nan=False).encode())
        numbers = [pair for pair in results.items() if isinstance(pair[1], float)]
        evaluation = evaluation.model_copy(update={"metrics": dict(numbers[:_MOST_SUMMARISED])})
    for opponent, failure in evaluation.failures.items():
        events.warn(f"Generation {work.number} has no score against {opponent}. {failure}")
    alarms = evaluation.alarms
    if evaluation.verdict.unfit and work.number > 0 and not setting_error:
        text = f"Training does not go on from generation {work.number}: {evaluation.verdict.reason}"
        alarms = [*alarms, Alarm(kind="unfit", text=f"{text.rstrip('.')}.")]
    for alarm in alarms:
        events.warn(alarm.text)
    progress(1, 1)
    digest = sha256(json.dumps(world, sort_keys=True).encode())[:12]
    added = {"alarms": alarms, "world": digest, "world_keys": sorted(world)}
    evaluation = evaluation.model_copy(update=added)
    summary = evaluation.model_dump(mode="json")
    return work.commit(attempt, "evaluate", inputs, summary), setting_error


def _review(
    work: Generation, referee: Referee, challenge: Challenge, rivals: Rivals, judgement: Judgement
) -> Evaluation:
    """A challenger that has passed must be fit to serve, and one that has failed to train on."""
    evaluation, evidence, _ = judgement
    verdict, form = evaluation.verdict, work.recipe.export_format
    production = work.recipe.production
    to_serve = verdict.passed or (verdict.unjudged and production)
    if to_serve and form and (fault := export_fault(work.line, work.number, form)):
        alarm = Alarm(kind="export", text=f"Generation {work.number} is not promoted. {fault}")
        verdict = verdict.rejecting(fault).model_copy(update={"unjudged": False})
        update = {"verdict": verdict, "alarms": [*evaluation.alarms, alarm]}
        return evaluation.model_copy(update=update | {"benchmark": None})
    if verdict.passed or verdict.unfit or work.plan.imported:
        return evaluation
    try:
        how = collapse(referee, challenge, evidence, rivals.parent, rivals.untrained)
    except CutShortError as error:
        reason = f"{verdict.reason}; whether it has collapsed is not known. {error}".rstrip(".")
        how, verdict = None, verdict.rejecting(reason)
    if how:
        reason = f"it has collapsed: {how}; {verdict.reason}"
        verdict = verdict.model_copy(update={"unfit": True, "reason": reason})
    return evaluation.model_copy(update={"verdict": verdict})


def _metrics(work: Generation, evidence: Evidence) -> dict[str, Any]:
    recipe, count = work.recipe, work.manifest("train").result(Trained).updates
    schedules = method_class(recipe)(recipe).scheduled_values(count)
    results, missing = run_chain(recipe.evaluate.metrics, evidence.records(), schedules)
    if missing:
        # The plan is frozen: failing the step would stop the line here for good.
        events.warn(
            f"evaluate.metrics reads {', '.join(sorted(missing))}, which this agent and its "
            "environment do not give. Those metrics are left out."
        )
    return results
