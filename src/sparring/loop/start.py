"""The first step of a run, which stores the record that every later step reads."""

import sys
from dataclasses import replace

from sparring.common import accelerators
from sparring.common.errors import InputError
from sparring.loop.run import Run, on_cluster
from sparring.loop.stages.ingest import begin
from sparring.loop.task import Task
from sparring.recipe.batch_checks import require_batch_fits_cluster
from sparring.reporting import events
from sparring.store.code import select_code
from sparring.store.records.manifests import timestamp
from sparring.store.tally import read_tally

_SKIPPED_SHOWN = 5


def start_line(task: Task) -> Run:
    _check(task)
    run = begin(task.recipe, task.store, task.run_id)
    if task.offered:
        from sparring.loop.stages.offer import offer

        offer(run := replace(run, idle=False), task.offered)
    return _begun(run)


def start_sweep(task: Task) -> Run:
    from sparring.loop.sweep import select

    _check(task)
    return _begun(select.begin(task.recipe, task.store, task.run_id))


def _check(task: Task) -> None:
    if on_cluster():  # A cloned run's overrides have not been through the compiler.
        require_batch_fits_cluster(task.recipe)
        _require_budget(task)
    if selection := select_code(task.recipe, task.store):
        events.emit("note", message=selection.summary())
        for warning in selection.warnings():
            events.warn(warning)


def _require_budget(task: Task) -> None:
    if (budget := task.recipe.cluster.monthly_accelerator_hours) is None:
        return
    month = timestamp()[:7]
    if (spent := read_tally(task.line).accelerator_hours.get(month, 0)) >= budget:
        raise InputError(
            f"'{task.recipe.name}' has spent its budget: {spent:g} of {budget:g} accelerator hours "
            f"in {month}. Runs begin again next month, or once cluster.monthly_accelerator_hours "
            "is raised."
        )


def _device(run: Run) -> str:
    """What the steps compute on. Only on the CPU do several run at once."""
    if run.recipe.runs_in_process:
        return jax.default_backend() if (jax := sys.modules.get("jax")) else "cpu"
    # The user's commands are taken to use an accelerator, unless a sweep says how many can run.
    told = run.on_cluster or (run.recipe.sweep and run.recipe.sweep.parallel)
    return "cpu" if told else accelerators.present() or "cpu"


def _begun(run: Run) -> Run:
    run.save()
    datasets = [each.summary for each in run.line.store.manifests(run.datasets)]
    counts = ("episodes", "steps", "rows", "skipped")
    totals = {key: sum(each.get(key, 0) for each in datasets) for key in counts}
    skipped = [entry for each in datasets for entry in each["first_skipped"]][:_SKIPPED_SHOWN]
    device = _device(run)
    events.emit(
        "begun", run_id=run.id, first=run.first, data=totals, skipped=skipped, device=device
    )
    if run.idle:
        events.emit("note", message="There are no new rows to learn from, so nothing is trained.")
    return run
