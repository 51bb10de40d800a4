"""What a sweep's trials have come to, read from their lines."""

from functools import cache
from typing import Any

from sparring.arena.results import Evaluation
from sparring.loop.sweep.rounds import Decision, Score
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.evaluation import CHAMPION
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import Round, SweepRecords, Trial


def as_it_stands(recipe: Recipe, records: SweepRecords, record: Round) -> Round:
    """The round with the results that are in, and with the trials that those make necessary."""
    failures = records.failures()
    while True:
        record = _with_results(recipe, records.store, record, failures)
        if any(trial.is_due for trial in record.trials):
            return record
        more = Decision(recipe, record, stored_scores(records.store, record)).with_replacements()
        if more.trials == record.trials:
            return record
        record = more


def stored_scores(store: Store, record: Round) -> Score:
    @cache
    def earlier(line: str, generation: int) -> float:
        found = Line(store, line).manifest(generation, "evaluate").result(Evaluation)
        return _score(found, record.score or "")

    def score(trial: Trial, generation: int) -> float:
        known = trial.score if trial.generations == generation else None
        return earlier(trial.line, generation) if known is None else known

    return score


def _with_results(recipe: Recipe, store: Store, record: Round, failures: dict[str, str]) -> Round:
    assert recipe.sweep
    is_population = recipe.sweep.strategy == "population"
    measure: dict[str, Any] = {}

    def results(trial: Trial) -> dict[str, Any]:
        if trial.failure or trial.read == trial.generations:
            return {}
        if trial.line in failures:
            return {"failure": failures[trial.line]}
        line = Line(store, trial.line)
        if not store.has(line.id(trial.generations, "promote")):
            return {"score": None}
        for number in range(trial.read + 1, trial.generations + 1):
            found = line.manifest(number, "evaluate").result(Evaluation)
            # A member that has collapsed can go on from another, as a setting cannot.
            if not found.scores or (found.verdict.unfit and not is_population):
                return {"failure": f"generation {number} is unfit: {found.verdict.reason}."}
        name = found.score or next(iter(recipe.evaluate.opponents), "")
        if name not in found.scores:
            cause = found.failures.get(name, found.verdict.reason).rstrip(".")
            return {"failure": f"generation {number} has no score: {cause}."}
        lower = (recipe.evaluate.judging or found.judging).lower_is_better
        lower |= recipe.evaluate.gate.lower_is_better
        measure.update(score=name, lower_is_better=lower)
        return {"score": _score(found, name), "flaw": _flaw(found), "read": number}

    trials = [trial.model_copy(update=results(trial)) for trial in record.trials]
    return record.model_copy(update={"trials": trials} | measure)


def _score(found: Evaluation, name: str) -> float:
    """Over all episodes that were played: the few behind `scores` would miss a rare disaster."""
    return found.level.mean if found.level and found.judging.plays_episodes else found.scores[name]


def _flaw(found: Evaluation) -> str | None:
    """A floor on the games against a trial's own champion says nothing about another line's."""
    verdict = found.verdict
    broken = [each.reason for each in verdict.floors if not each.held and each.score != CHAMPION]
    if verdict.unfit:
        return verdict.reason
    return f"a floor is broken: {'; '.join(broken)}" if broken else None
