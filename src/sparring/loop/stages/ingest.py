"""The start of a run: refuse what cannot work, ingest the data, find where the line stands."""

from dataclasses import replace
from typing import Any

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.loop.datasets import ingest, settled
from sparring.loop.generation import Generation, recipe_changes, write_plan
from sparring.loop.held_out import hold_out
from sparring.loop.log_source import has_new_rows, ingest_log
from sparring.loop.run import Run, on_cluster, provenance, require_run_id
from sparring.loop.stages.abandon import copy_checkpoint, finish_abandoning
from sparring.recipe.changes import changed_keys
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.code import with_stored_code
from sparring.store.code_imports import stored_recipe
from sparring.store.decisions.in_force import put_in_force
from sparring.store.generations import first_decision
from sparring.store.line import Line, resolve
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import is_bucket
from sparring.store.records.manifests import Manifest, timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Event, Registry
from sparring.store.store import Store
from sparring.store.upkeep.forget import finish_forgetting, require_untainted
from sparring.store.upkeep.gone import require_checkpoint
from sparring.store.upkeep.unfinished import withdraw_if_stuck


def preflight(recipe: Recipe, store: Store) -> Manifest | None:
    """Quick checks that write nothing. Returns the checkpoint that a new line is forked from."""
    own = Line(store, recipe.name)
    if not (first := store.find_undamaged(own.id(0, "plan"))):
        with store.skip_damaged():  # A lost registry is for the first step to report.
            first = (
                own.newest_manifest(registry.latest) if (registry := own.find_registry()) else None
            )
    if first:
        advice = f"Change them back, or train another line: name={recipe.name}-2"
        recipe = recipe.continuing(stored_recipe(store, first.recipe))
        _require_fit(recipe, store, first, f"the line '{recipe.name}'", advice, recipe.may_grow)
        return None
    if recipe.start_from is None:
        return None
    what = f"start_from={recipe.start_from}"
    return fitting_checkpoint(recipe, store, recipe.start_from, what, forks=True)


def fitting_checkpoint(
    recipe: Recipe, store: Store, reference: str, what: str, *, forks: bool = False
) -> Manifest:
    line, generation = resolve(store, reference)
    require_checkpoint(line, generation, to_train=True)
    source = line.manifest(generation, "train")
    require_untainted(Line(store, recipe.name), source, what)
    if forks:
        recipe = recipe.continuing(stored_recipe(store, source.recipe))
    _require_fit(recipe, store, source, what, "Use its values")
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
    if finish_forgetting(line):
        events.warn("A `forget` had been cut off, and is now finished.")
    given, recipe = recipe, settled(recipe, store)
    if inferred := changed_keys(given.to_json(), recipe.to_json()):
        events.emit("inferred", settings={key: after for key, (_, after) in inferred.items()})
    source = preflight(recipe, store)
    require_conditional_writes(store.objects)
    recipe = with_stored_code(recipe, store)
    registry = line.find_registry()
    if parent := line.manifest(registry.head, "train") if registry else source:
        recipe = recipe.continuing(stored_recipe(store, parent.recipe))
    _require_buildable(recipe, line, registry, parent)
    put_in_force(line, recipe, registry)
    origin, progress = provenance(recipe, run_id), events.progress("ingest")
    datasets = [dataset.id for dataset in ingest(line, recipe, origin, progress)]
    held_out = hold_out(line, recipe, parent, datasets, origin, progress)
    if recipe.holds_out_rows and recipe.reader and recipe.runs_in_process:
        from sparring.loop.held_rows import hold_out_rows

        held_out += hold_out_rows(line, recipe, parent, datasets, origin)
    datasets += [dataset.id for dataset in ingest_log(line, recipe, origin)]
    run = Run(run_id, store.uri, recipe, 0, datasets, on_cluster(), held_out)
    # An update that changes nothing still mends the registry from its copy, or writes the copy.
    registry = line.update(lambda same: same) if line.find_registry() else _start_line(run, source)
    if withdraw_if_stuck(line, registry, [*datasets, *held_out]):
        events.warn(f"Generation {registry.latest + 1} needed what is lost, and starts again.")
    for problem in store.passed_over.values():
        events.warn(f"Passed over: {problem}")
    # A run that was killed between its decision and that decision's manifest is finished first.
    unfinished = registry.latest > 0 and not store.has(line.id(registry.latest, "promote"))
    first = registry.latest if unfinished else registry.latest + 1
    run = run.starting_at(first + 1 if finish_abandoning(line, first) else first)
    _warn_of_older_code(run)
    return replace(run, idle=_is_idle(run, registry))


def _is_idle(run: Run, registry: Registry) -> bool:
    """Whether a line that learns only from its logs has nothing to do."""
    line, recipe, store = run.line, run.recipe, run.line.store
    acts = recipe.collects or getattr(recipe, "acts", False)
    if acts or not (recipe.production and recipe.reader) or store.has(line.id(run.first, "plan")):
        return False
    if not recipe.runs_in_process:  # Its trainer may need no rows to make a first champion.
        return not (line.is_untrained(registry.champion) or has_new_rows(line, run.datasets))
    from sparring.experience.base import Experience
    from sparring.experience.logged import LoggedSteps

    data = Experience(store, store.manifests(run.datasets), [], 0, store.manifests(run.held_out))
    return not (has_new_rows(line, run.datasets) and LoggedSteps(data).newest(1))


def _require_fit(
    recipe: Recipe,
    store: Store,
    stored: Manifest,
    what: str,
    advice: str,
    may_grow: tuple[str, ...] = (),
) -> None:
    before = stored_recipe(store, stored.recipe).checkpoint_shape()
    after = recipe.checkpoint_shape()
    keys = ["method"] if before["method"] != after["method"] else sorted(before | after)
    if not ("env.name" in before and "env.name" in after):  # Without a simulator, spaces decide.
        keys = [key for key in keys if not key.startswith("env.")]
    changes = [
        f"{key} is {after.get(key)!r}, not {before.get(key)!r}"
        for key in keys
        if before.get(key) != after.get(key) and not (key in may_grow and before[key] < after[key])
    ]
    if changes:
        raise InputError(
            f"The checkpoints of {what} do not fit this recipe: {'; '.join(changes)}. {advice}."
        )


def _require_buildable(
    recipe: Recipe, line: Line, registry: Registry | None, parent: Manifest | None
) -> None:
    """Some mistakes show only when the agent is built, and must not be frozen in a plan."""
    from sparring.loop.continuity import require_continuity
    from sparring.methods.socket import open_method

    method: Any = open_method(recipe, line.store, recipe.train.hosts)
    changed = recipe_changes(parent, recipe) if parent else {}
    is_new = not registry or changed
    for caveat in recipe.try_out() if is_new else ():
        events.warn(caveat)
    if registry:  # Even with the same recipe, since an installed package may have been upgraded.
        require_continuity(method, line, registry)
    if is_new:
        method.require_buildable(parent, list(changed))
    if recipe.baseline_rule and not registry:
        method.try_rule(recipe.baseline_rule)
    if not on_cluster():  # All steps of a local run see the same devices.
        method.require_machine_used(recipe)
        method.require_devices(recipe)


def _warn_of_older_code(run: Run) -> None:
    plan = run.line.store.find_undamaged(run.line.id(run.first, "plan"))
    # Once it is trained, a generation of other programs falls back on tonight's scorer.
    scored_anew = not run.recipe.runs_in_process and run.line.store.has(
        run.line.id(run.first, "train")
    )
    if plan and plan.recipe.get("code") != run.recipe.code and not scored_anew:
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
        held_out=run.held_out,
        replay=[],
        rollbacks=0,
        changed={},
    )
    if earlier := line.find(0, "plan"):
        plan, recipe = Plan.model_validate(earlier.summary), stored_recipe(store, earlier.recipe)
    # The plan comes second: code that fails here would be frozen in it, with no line to abandon.
    out, written = store.attempt(line.id(0, "train")), None
    if not plan.parent:
        experience = Experience(
            store, store.manifests(plan.datasets), [], 0, store.manifests(plan.held_out)
        )
        seed = Seed(recipe.seed, 0, "initial")
        written = open_method(recipe, store, recipe.train.hosts).create_checkpoint(
            experience, seed, out
        )
    write_plan(line, 0, run, plan)
    work = Generation(line, 0, run.id)
    baseline = {"baseline": recipe.baseline_rule} if recipe.baseline_rule else {}
    if not earlier and work.manifest("plan").run_id != run.id:  # Another run's came first.
        out.discard()
        _create_first_checkpoint(run, source)
    elif written:
        written.details.update(baseline)
        commit_checkpoint(work, out, written, plan.datasets)
    else:
        adopt_checkpoint(work, baseline)


def adopt_checkpoint(work: Generation, extra: dict[str, Any]) -> None:
    """Copies the parent's weights, which from now on act by this generation's recipe and spaces."""
    from sparring.methods.socket import open_method

    assert work.plan.parent is not None
    method = open_method(work.recipe, work.store, work.recipe.train.hosts)
    params = method.load_checkpoint(work.store, work.store.manifest(work.plan.parent))
    copy_checkpoint(work, extra, method.agent_blobs(params))


def _start_line(run: Run, source: Manifest | None) -> Registry:
    if not run.line.find(0, "train"):
        _create_first_checkpoint(run, source)
    decision = first_decision(run.id)
    origin = f"forked from {source.line}@{source.generation}" if source else "untrained"
    event = Event(
        action="start",
        champion=0,
        previous=None,
        who=f"run {run.id}",
        when=timestamp(),
        reason=f"the baseline {run.recipe.baseline_rule}" if run.recipe.baseline_rule else origin,
    )
    return run.line.start(
        Registry(revision=0, champion=0, head=0, decision=decision, history=[event])
    )
