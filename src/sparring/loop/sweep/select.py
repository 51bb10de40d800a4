"""The steps of a sweep that decide: its first, and the one after each round."""

from statistics import mode

from sparring.common.errors import InputError, SparringError
from sparring.common.version import code_version
from sparring.loop.datasets import settled
from sparring.loop.run import Run, on_cluster, require_run_id
from sparring.loop.stages.ingest import preflight, require_lasting_store
from sparring.loop.sweep import population
from sparring.loop.sweep.results import as_it_stands, stored_scores
from sparring.loop.sweep.rounds import Decision
from sparring.loop.sweep.search import require_sampler
from sparring.loop.task import Task
from sparring.methods.socket import prepare_method
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading.load import with_settings
from sparring.recipe.schema import OPERATIONAL, Recipe
from sparring.reporting import events
from sparring.store.code import with_stored_code
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line, resolve
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.records.plan import Plan
from sparring.store.store import Store
from sparring.store.sweeps import Round, SweepRecords

_MAY_CHANGE = (*OPERATIONAL, "description", "code", "sweep.parallel")
_NEVER_CHANGE = ("sweep", "generations", "method", "seed", "start_from")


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
    before = records.newest()
    start = {"start_from": _start(recipe, store, before)}
    preflight(settled(recipe.model_copy(update=start), store), store)
    require_conditional_writes(store.objects)
    recipe = with_stored_code(recipe, store)
    if before:
        recipe = _as_begun(recipe, stored_recipe(store, before.recipe), before.release)
    method = prepare_method(recipe, store)
    if not on_cluster():  # A trial that met this refusal would count as failed for good.
        method.require_machine_used(recipe)
    if not before:
        for caveat in with_settings(recipe, next(sweep.combinations())).try_out():
            events.warn(caveat)
        before = Round(number=-1, recipe=recipe.to_json(), release=code_version())
    recipe, length = recipe.model_copy(update=start), recipe.rounds + 1
    if recipe.start_from and not before.start:
        _rule_out_other_starts(records, before, recipe.start_from)
    run = Run(run_id, store.uri, recipe, (before.number + 1) // length * length, [], on_cluster())
    if run.first > before.number:
        records.write(_decide(run, records, before))
    return run


def select(task: Task) -> None:
    run = task.load_run()
    records = SweepRecords(run.line.store, run.recipe.name)
    before = records.newest()
    if before and before.number == run.first + (task.offset or 0):
        records.write(_decide(run, records, before))


def _as_begun(recipe: Recipe, begun: Recipe, release: str | None) -> Recipe:
    """Trials that were trained otherwise than the rest could not be compared with them."""

    def under(key: str, names: tuple[str, ...]) -> bool:
        return f"{key}.".startswith(tuple(f"{name}." for name in names))

    changed = changed_keys(begun.to_json(), recipe.to_json())
    kept = [key for key in changed if not under(key, _MAY_CHANGE)]
    # After an upgrade, a key may differ only because its default has changed.
    upgraded = release != code_version()
    if edited := [key for key in kept if not upgraded or under(key, _NEVER_CHANGE)]:
        raise InputError(
            f"The sweep '{recipe.name}' began with another {', '.join(edited)}. Change that back, "
            f"or sweep under another name: name={recipe.name}-2"
        )
    if kept := kept + ["code"] * ("code" in changed):
        events.warn(f"The sweep '{recipe.name}' keeps the {', '.join(kept)} that it began with.")
    free = (*OPERATIONAL, "description", "sweep")
    return begun.model_copy(update={key: getattr(recipe, key) for key in free})


def _start(recipe: Recipe, store: Store, before: Round | None) -> str | None:
    """`start_from` as `LINE@7`, since a line's champion may change while the sweep lasts."""
    if recipe.start_from is None:
        return None
    if before and before.start:
        return before.start
    if before and (starts := _starts_so_far(store, before)):
        return mode(starts.values())
    line, generation = resolve(store, recipe.start_from)
    return f"{line.name}@{generation}"


def _starts_so_far(store: Store, record: Round) -> dict[str, str]:
    """By trial. Earlier releases recorded no start, and let each trial find its own."""
    plans = filter(None, (Line(store, trial.line).find(0, "plan") for trial in record.trials))
    ids = {plan.line: parent.split("/") for plan in plans if (parent := plan.result(Plan).parent)}
    return {trial: f"{line}@{int(number)}" for trial, (line, number, _) in ids.items()}


def _rule_out_other_starts(records: SweepRecords, record: Round, start: str) -> None:
    for line, own in _starts_so_far(records.store, record).items():
        if own != start:
            records.fail(line, f"it started from {own}, and most trials from {start}.")


def _decide(run: Run, records: SweepRecords, before: Round) -> Round:
    before = as_it_stands(run.recipe, records, before)
    if due := [trial.reference for trial in before.trials if trial.is_due]:
        raise SparringError(f"{due[0]} has not been trained. Run the sweep again.")
    decision = Decision(run.recipe, before, stored_scores(records.store, before))
    if decision.sweep.strategy == "population":
        return population.next_round(decision, run)
    return decision.next_round()
