"""The evaluate stage: a challenger's tournament, and the verdict that the promote stage acts on."""

import json
from contextlib import closing
from typing import Any

from sparring.arena.evidence import Challenge, Contestant, Evidence
from sparring.arena.metrics import run_chain
from sparring.arena.referees import Referee
from sparring.arena.results import CHAIN_BLOB, EXHIBIT_BLOB
from sparring.arena.tournament import forfeit, judge
from sparring.errors import InputError
from sparring.loop.checkpoints import load_checkpoint
from sparring.loop.generation import Generation
from sparring.methods.socket import method_class, open_method
from sparring.reporting import events
from sparring.seeds import Seed
from sparring.store.records.manifests import Manifest
from sparring.store.upkeep.gone import gone, has_checkpoint

_MOST_SUMMARISED = 50


def evaluate(work: Generation) -> Manifest:
    """Evaluates a trained generation, unless that is done; and generation 0, if nobody has."""
    if done := work.find("evaluate"):
        return done
    with closing(open_method(work.recipe, work.store).referee(work.experience)) as referee:
        if work.number > 0 and not work.store.has(work.line.id(0, "evaluate")):
            with work.store.passing_over():
                _evaluate(work.other(0), referee)
        manifest, setting_error = _evaluate(work, referee)
    if setting_error:
        # Raised after the commit, since the plan is frozen: the next run must get past this step.
        raise InputError(f"{setting_error}. Generation {work.number} is rejected.")
    return manifest


def _evaluate(work: Generation, referee: Referee) -> tuple[Manifest, str | None]:
    attempt, progress = work.attempt("evaluate"), work.progress("evaluate")
    settings, inputs = work.recipe.evaluate, [work.id("train")]
    if work.line.manifest(work.number, "train").summary["finite"]:
        rivals = _load_rivals(work, _rivals(work, referee))
        inputs += [work.line.id(number, "train") for number in rivals]
        challenger, seed = _contestant(work, work.number), work.seed("evaluate")
        common = Seed(work.recipe.seed, "evaluate")
        judgement = judge(referee, Challenge(challenger, settings, seed, rivals, progress, common))
    else:
        reason = "training diverged: a weight or a loss is not finite"
        judgement = forfeit(referee, settings, work.plan.champion, reason)
    evaluation, evidence, setting_error = judgement
    for name, text in evidence.files.items():
        attempt.write(name, text.encode())
    if evidence.scores and (replay := evidence.replay()):
        attempt.write(EXHIBIT_BLOB, json.dumps(replay, allow_nan=False).encode())
    if evidence.scores and settings.metrics:
        results = _metrics(work, evidence)
        attempt.write(CHAIN_BLOB, json.dumps(results, allow_nan=False).encode())
        numbers = [pair for pair in results.items() if isinstance(pair[1], float)]
        evaluation = evaluation.model_copy(update={"metrics": dict(numbers[:_MOST_SUMMARISED])})
    for opponent, failure in evaluation.failures.items():
        events.warn(f"Generation {work.number} has no score against {opponent}. {failure}")
    progress(1, 1)
    summary = evaluation.model_dump(mode="json")
    return work.commit(attempt, "evaluate", inputs, summary), setting_error


def _contestant(work: Generation, number: int) -> Contestant:
    return load_checkpoint(work.store, work.line.id(number, "train")).contestant()


def _load_rivals(work: Generation, numbers: list[int]) -> dict[int, Contestant]:
    """The gate needs the champion, which comes first. An earlier one that is lost is left out."""
    rivals = {number: _contestant(work, number) for number in numbers[:1]}
    lost = gone(work.line) if numbers[1:] else {}
    for number in numbers[1:]:
        if has_checkpoint(lost, work.line.id(number, "train"), to_train=False):
            with work.store.passing_over():
                rivals[number] = _contestant(work, number)
    return rivals


def _rivals(work: Generation, referee: Referee) -> list[int]:
    """The champion, then the latest champions before it."""
    if (champion := work.plan.champion) is None:
        return []
    if not referee.meets_past_champions:
        return [champion]
    succession = dict.fromkeys([champion, *reversed(work.line.registry().champions())])
    earlier = [number for number in succession if number < work.number]
    return earlier[: 1 + work.recipe.evaluate.past_champions]


def _metrics(work: Generation, evidence: Evidence) -> dict[str, Any]:
    recipe, count = work.recipe, work.line.manifest(work.number, "train").summary["updates"]
    schedules = method_class(recipe)(recipe).scheduled_values(count)
    results, missing = run_chain(recipe.evaluate.metrics, evidence.records(), schedules)
    if missing:
        # The plan is frozen: failing the step would stop the line here for good.
        events.warn(
            f"evaluate.metrics reads {', '.join(sorted(missing))}, which this agent and its "
            "environment do not give. Those metrics are left out."
        )
    return results
