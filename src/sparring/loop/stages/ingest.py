"""The start of a run: refuse what cannot work, ingest the data, find where the line stands."""

from sparring.errors import InputError
from sparring.loop.datasets import ingest, settled
from sparring.loop.generation import Generation, recipe_changes, write_plan
from sparring.loop.run import Run, on_cluster, provenance, require_run_id
from sparring.loop.stages.abandon import copy_checkpoint, finish_abandoning
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.seeds import Seed
from sparring.store.code import with_stored_code
from sparring.store.generations import first_decision
from sparring.store.line import Line, resolve
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import is_bucket
from sparring.store.records.manifests import Manifest, timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Event, Registry
from sparring.store.store import Store
from sparring.store.upkeep.gone import require_checkpoint
from sparring.store.upkeep.unfinished import withdraw_if_stuck


def preflight(recipe: Recipe, store: Store) -> Manifest | None:
    """Quick checks that write nothing. Returns the checkpoint that a new line is forked from."""
    own = Line(store, recipe.name)
    if not (first := store.find_sound(own.id(0, "plan"))):
        with store.passing_over():  # A lost registry is for the first step to report.
            first = (
                own.newest_manifest(registry.latest) if (registry := own.find_registry()) else None
            )
    if first:
        advice = f"Change them back, or train another line: name={recipe.name}-2"
        _require_fit(recipe, first, f"the line '{recipe.name}'", advice, recipe.may_grow)
        return None
    if recipe.start_from is None:
        return None
    return fitting_checkpoint(recipe, store, recipe.start_from, f"start_from={recipe.start_from}")


def fitting_checkpoint(recipe: Recipe, store: Store, reference: str, what: str) -> Manifest:
    line, generation = resolve(store, reference)
    require_checkpoint(line, generation, to_train=True)
    source = line.manifest(generation, "train")
    _require_fit(recipe, source, what, "Use its values")
    return source


def require_lasting_store(uri: str) -> None:
    if on_cluster() and not is_bucket(uri):
        raise InputError(
            f"The store {uri!r} is a folder, which would be lost with this step's pod. "
            "Set the pipeline's `store` to a gs:// or s3:// prefix."
        )


def begin(recipe: Recipe, store_uri: str, run_id: str) -> Run:
    require_run_id(run_id)
    require_lasting_store(store_uri)
    store = Store.open(store_uri)
    line = Line(store, recipe.name)
    given, recipe = recipe, settled(recipe, store)
    if inferred := changed_keys(given.to_json(), recipe.to_json()):
        events.emit("inferred", settings={key: after for key, (_, after) in inferred.items()})
    source = preflight(recipe, store)
    require_conditional_writes(store.objects)
    recipe = with_stored_code(recipe, store)
    registry = line.find_registry()
    if parent := line.manifest(registry.head, "train") if registry else source:
        recipe = recipe.continuing(recipe_from_json(parent.recipe))
    _require_buildable(recipe, store, parent)
    if not on_cluster():
        _require_devices(recipe, store)
    datasets = ingest(line, recipe, provenance(recipe, run_id), events.progress("ingest"))
    run = Run(run_id, store.uri, recipe, 0, [dataset.id for dataset in datasets], on_cluster())
    # An update that changes nothing still mends the registry from its copy, or writes the copy.
    registry = line.update(lambda same: same) if line.find_registry() else _start_line(run, source)
    if withdraw_if_stuck(line, registry, run.datasets):
        events.warn(f"Generation {registry.latest + 1} needed what is lost, and starts again.")
    for problem in store.passed_over.values():
        events.warn(f"Passed over: {problem}")
    # A run that was killed between its decision and that decision's manifest is finished first.
    unfinished = registry.latest > 0 and not store.has(line.id(registry.latest, "promote"))
    first = registry.latest if unfinished else registry.latest + 1
    run = run.starting_at(first + 1 if finish_abandoning(line, first) else first)
    _warn_of_older_code(run)
    return run


def _require_fit(
    recipe: Recipe, stored: Manifest, what: str, advice: str, may_grow: tuple[str, ...] = ()
) -> None:
    before, after = recipe_from_json(stored.recipe).checkpoint_shape(), recipe.checkpoint_shape()
    keys = ["method"] if before["method"] != after["method"] else sorted(before | after)
    changes = [
        f"{key} is {after.get(key)!r}, not {before.get(key)!r}"
        for key in keys
        if before.get(key) != after.get(key) and not (key in may_grow and before[key] < after[key])
    ]
    if changes:
        raise InputError(
            f"The checkpoints of {what} do not fit this recipe: {'; '.join(changes)}. {advice}."
        )


def _require_buildable(recipe: Recipe, store: Store, parent: Manifest | None) -> None:
    """Some mistakes show only when the agent is built, and must not be frozen in a plan."""
    changed = recipe_changes(parent, recipe) if parent else {}
    if parent and not changed:
        return

    from sparring.methods.socket import open_method

    method = open_method(recipe, store, recipe.train.hosts)
    for caveat in recipe.try_out():
        events.warn(caveat)
    method.require_buildable(parent, list(changed))


def _require_devices(recipe: Recipe, store: Store) -> None:
    """All steps of a local run see the same devices, so a batch is refused before it is planned."""
    from sparring.methods.socket import method_class

    method = method_class(recipe)
    method.set_up(recipe, store, recipe.train.hosts)
    method.require_devices(recipe)


def _warn_of_older_code(run: Run) -> None:
    plan = run.line.store.find_sound(run.line.id(run.first, "plan"))
    if plan and plan.recipe.get("code") != run.recipe.code:
        events.warn(
            f"Generation {run.first} is unfinished, and keeps the code that it began with. To "
            f"use your edit at once: sparring abandon {run.line.name}"
        )


def _create_first_checkpoint(run: Run, source: Manifest | None) -> None:
    """Generation 0: the untrained agent, or a copy of the checkpoint that the line forks from."""
    from sparring.experience.base import Experience
    from sparring.loop.stages.train import commit_checkpoint
    from sparring.methods.socket import open_method

    line, recipe, store = run.line, run.recipe, run.line.store
    plan = Plan(
        parent=source.id if source else None,
        champion=None,
        collector=None,
        datasets=run.datasets,
        replay=[],
        rollbacks=0,
        changed={},
    )
    if earlier := line.find(0, "plan"):
        plan, recipe = Plan.model_validate(earlier.summary), recipe_from_json(earlier.recipe)
    # The plan comes second: code that fails here would be frozen in it, with no line to abandon.
    out, written = store.attempt(line.id(0, "train")), None
    if not plan.parent:
        experience = Experience(store, store.manifests(plan.datasets), [], 0)
        seed = Seed(recipe.seed, 0, "initial")
        written = open_method(recipe, store, recipe.train.hosts).create_checkpoint(
            experience, seed, out
        )
    write_plan(line, 0, run, plan)
    work = Generation(line, 0, run.id)
    if not earlier and work.manifest("plan").run_id != run.id:  # Another run's came first.
        out.discard()
        _create_first_checkpoint(run, source)
    elif written:
        commit_checkpoint(work, out, written, plan.datasets)
    else:
        copy_checkpoint(work, {})


def _start_line(run: Run, source: Manifest | None) -> Registry:
    if not run.line.find(0, "train"):
        _create_first_checkpoint(run, source)
    decision = first_decision(run.id)
    event = Event(
        action="start",
        champion=0,
        previous=None,
        who=f"run {run.id}",
        when=timestamp(),
        reason=f"forked from {source.line}@{source.generation}" if source else "untrained",
    )
    return run.line.start(
        Registry(revision=0, champion=0, head=0, decision=decision, history=[event])
    )
