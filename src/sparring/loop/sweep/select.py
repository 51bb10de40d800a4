"""The steps of a sweep that decide: its first, and the one after each round."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sparring.errors import InputError
from sparring.loop.datasets import settled
from sparring.loop.run import Run, on_cluster, require_run_id
from sparring.loop.stages.ingest import preflight, require_lasting_store
from sparring.loop.sweep import population
from sparring.loop.sweep.rounds import Decision
from sparring.loop.sweep.search import require_sampler
from sparring.methods.socket import method_class
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.loading.load import with_settings
from sparring.recipe.schema import OPERATIONAL, Recipe
from sparring.reporting import events
from sparring.store.code import with_stored_code
from sparring.store.line import Line
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.store import Store
from sparring.store.sweeps import Round, SweepRecords, Trial

_MAY_CHANGE = (*OPERATIONAL, "description", "code", "sweep.parallel")


def begin(recipe: Recipe, store_uri: str, run_id: str) -> Run:
    """Goes on with the sweep or, if it is finished, gives its trials more generations."""
    sweep = recipe.sweep
    assert sweep
    require_run_id(run_id)
    require_lasting_store(store_uri)
    records = SweepRecords(store := Store.open(store_uri), recipe.name)
    if Line(store, recipe.name).find_registry():
        raise InputError(f"'{recipe.name}' is a line already. Give the sweep a name of its own.")
    require_sampler(sweep)
    preflight(settled(recipe, store), store)
    require_conditional_writes(store.objects)
    recipe = with_stored_code(recipe, store)
    method_class(recipe).set_up(recipe, store)
    if before := records.newest():
        recipe = _as_begun(recipe, recipe_from_json(before.recipe))
    else:
        for caveat in with_settings(recipe, next(sweep.combinations())).try_out():
            events.warn(caveat)
        before = Round(number=-1, recipe=recipe.to_json())
    length = recipe.rounds + 1
    run = Run(run_id, store.uri, recipe, (before.number + 1) // length * length, [], on_cluster())
    if run.first > before.number:
        records.write(_decide(run, records, before))
    return run


def select(run: Run, offset: int) -> None:
    records = SweepRecords(run.line.store, run.recipe.name)
    before = records.newest()
    if before and before.number == run.first + offset:
        records.write(_decide(run, records, before))


def _as_begun(recipe: Recipe, begun: Recipe) -> Recipe:
    """Trials that were trained otherwise than the rest could not be compared with them."""
    allowed = tuple(f"{key}." for key in _MAY_CHANGE)
    changed = changed_keys(begun.to_json(), recipe.to_json())
    if fixed := [key for key in changed if not f"{key}.".startswith(allowed)]:
        raise InputError(
            f"The sweep '{recipe.name}' began with another {', '.join(fixed)}. Change that back, "
            f"or sweep under another name: name={recipe.name}-2"
        )
    if "code" in changed:
        events.warn(f"The sweep '{recipe.name}' keeps the code that it began with.")
    return recipe.model_copy(update={"code": begun.code})


def _decide(run: Run, records: SweepRecords, before: Round) -> Round:
    @cache
    def evaluation(line: str, generation: int) -> dict[str, Any]:
        return Line(records.store, line).manifest(generation, "evaluate").summary

    before = _with_results(run.recipe, before, records.failures(), evaluation)

    def score(trial: Trial, generation: int) -> float:
        return float(evaluation(trial.line, generation)["scores"][before.score])

    decision = Decision(run.recipe, before, score)
    if decision.sweep.strategy == "population":
        return population.next_round(decision, run)
    return decision.next_round()


def _with_results(
    recipe: Recipe,
    record: Round,
    failures: dict[str, str],
    evaluation: Callable[[str, int], dict[str, Any]],
) -> Round:
    measure: dict[str, Any] = {}

    def scored(trial: Trial) -> Trial:
        if trial.score is not None or trial.failure:
            return trial
        if trial.line in failures:
            return trial.model_copy(update={"failure": failures[trial.line]})
        found = evaluation(trial.line, trial.generations)
        name = found.get("score") or next(iter(recipe.evaluate.opponents), None)
        if name not in found["scores"]:
            cause = f"generation {trial.generations} has no score: {found['verdict']['reason']}."
            return trial.model_copy(update={"failure": cause})
        lower = found["referee"] == "metric" or recipe.evaluate.gate.lower_is_better
        measure.update(score=name, lower_is_better=lower)
        return trial.model_copy(update={"score": found["scores"][name]})

    trials = list(map(scored, record.trials))
    return record.model_copy(update={"trials": trials} | measure)
