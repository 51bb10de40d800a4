"""Doing one step. Run as a module, this is the process that does steps for a supervisor."""

import faulthandler
import gc
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sparring.common import pulse
from sparring.common.errors import (
    AbandonedError,
    SparringError,
)
from sparring.common.gc_tuning import collect_less_often
from sparring.common.redaction import protect, redact
from sparring.loop.generation import Generation, open_generation
from sparring.loop.graph import packed_offsets, stages, title
from sparring.loop.run import Run, on_cluster, provenance
from sparring.recipe.batch_checks import cpu_device_count, require_batch_fits_cluster
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.runtime.supervisor import GRACE_SECONDS, failure_fields
from sparring.runtime.watchdog import STACK_SIGNAL
from sparring.store.code import select_code
from sparring.store.code_imports import stored_recipe
from sparring.store.generations import Row
from sparring.store.line import Line
from sparring.store.records.manifests import Provenance
from sparring.store.store import LINES, DamagedError, Store


@dataclass(frozen=True)
class Task:
    """One execution of a step of the graph."""

    stage: str
    store: str
    run_id: str
    recipe: Recipe
    offset: int | None = None
    shard: int | None = None
    offered: str | None = None
    """For the ingest of `sparring import`: the path of the checkpoint."""

    def __post_init__(self) -> None:
        protect(self.recipe.to_json())  # Every process that may speak of a step has its task.

    @property
    def title(self) -> str:
        return title(self.recipe, self.stage, self.offset, self.shard)

    @property
    def label(self) -> str:
        """Its name in events: `train`, `collect 2`."""
        several = self.stage == "collect" and self.recipe.collect.shards > 1
        return f"{self.stage} {self.shard}" if several else self.stage

    @property
    def line(self) -> Line:
        return Line(Store.open(self.store), self.recipe.name)

    @property
    def placed_as(self) -> str | None:
        """On a cluster, the key under `cluster` that sizes its pod."""
        return self.recipe.cluster.placed_as(self.stage) if on_cluster() else None

    def provenance(self) -> Provenance:
        return provenance(self.recipe, self.run_id)

    def generation_and_devices(self) -> tuple[int | None, int]:
        """Its generation, and the number of CPU devices that it will ask JAX for."""
        if self.offset is None:
            return None, cpu_device_count(self.recipe, self.recipe.train.hosts)
        run = Run.load(self.store, self.run_id)
        plan = run.line.find(run.first + self.offset, "plan")
        recipe = stored_recipe(self.store, plan.recipe) if plan else run.recipe
        return run.first + self.offset, cpu_device_count(recipe)

    def unpacked(self, done: int = 0) -> list[list["Task"]]:
        """A packed step's work, less its first `done` generations: each stage's shards."""
        assert self.offset is not None
        return [
            [replace(self, stage=stage, offset=offset, shard=shard) for shard in shards]
            for offset in packed_offsets(self.recipe, self.offset)[done:]
            for stage, shards in stages(self.recipe)
        ]

    def dumps(self) -> str:
        return json.dumps(vars(self) | {"recipe": self.recipe.to_json()})

    @classmethod
    def loads(cls, text: str) -> "Task":
        fields = json.loads(text)
        return cls(**fields | {"recipe": stored_recipe(fields["store"], fields["recipe"])})


def perform(task: Task) -> None:
    """Any stage but the report, in this process. Stages are imported late: some need no JAX."""
    events.emit("ready", pid=os.getpid())
    if task.stage == "ingest":
        _ingest(task)
        return
    assert task.offset is not None
    run = Run.load(task.store, task.run_id)
    if task.stage == "select":
        from sparring.loop.sweep.select import select

        select(run, task.offset)
        return
    try:
        _work_on(task, run, open_generation(run, task.offset))
    except DamagedError as error:
        if not error.key.startswith(f"{LINES}{run.line.name}/datasets/"):
            raise
        run.line.store.set_aside(error.key)
        raise AbandonedError(
            f"{run.line.store.objects.location(error.key)} is damaged or missing. Run again: the "
            "next run reads its sources anew."
        ) from error
    finally:
        _warn_of_damage(run.line.store)


def _warn_of_damage(store: Store) -> None:
    for problem in store.passed_over.values():
        events.warn(f"Passed over: {problem}")


def _work_on(task: Task, run: Run, work: Generation) -> None:
    if task.recipe.cluster.step(task.stage, work.recipe.train.hosts).accelerator:
        from sparring.methods.socket import open_method

        stage = task.recipe.cluster.placed_as(task.stage)
        open_method(work.recipe, work.store).require_accelerator(stage)
    if task.stage == "collect":
        from sparring.loop.stages.collect import collect

        collect(work, task.shard or 0, run.recipe.collect.shards)
    elif task.stage == "train":
        from sparring.loop.stages.train import train

        train(work, run)
    elif task.stage == "evaluate":
        from sparring.loop.mending import evaluate_or_mend

        summary = evaluate_or_mend(work, run.recipe).summary
        events.emit("verdict", **_pick(summary, "scores", "verdict"))
    else:
        from sparring.loop.stages.promote import promote, publish

        row = promote(work).summary
        publish(work, row)
        if work.number == 1 and (first := work.store.find_undamaged(work.line.id(0, "promote"))):
            events.emit("row", row=Row.model_validate(first.summary).model_dump())
        events.emit("row", row=row)


def _ingest(task: Task) -> None:
    if task.recipe.sweep:
        from sparring.loop.sweep.select import begin
    else:
        from sparring.loop.stages.ingest import begin

    if on_cluster():  # A cloned run's overrides have not been through the compiler.
        require_batch_fits_cluster(task.recipe)
    if selection := select_code(task.recipe, task.store):
        events.emit("note", message=selection.summary())
        for warning in selection.warnings():
            events.warn(warning)
    run = begin(task.recipe, task.store, task.run_id)
    if task.offered:
        from sparring.loop.stages.offer import offer

        offer(run, task.offered)
    run.save()
    datasets = [each.summary for each in run.line.store.manifests(run.datasets)]
    totals = {key: sum(each[key] for each in datasets) for key in ("episodes", "steps", "skipped")}
    skipped = [entry for each in datasets for entry in each["first_skipped"]][:5]
    jax = sys.modules.get("jax")
    device = jax.default_backend() if jax else "cpu"
    events.emit(
        "begun", run_id=run.id, first=run.first, data=totals, skipped=skipped, device=device
    )


def _pick(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: fields[key] for key in keys}


def _read_tasks(tasks: "queue.Queue[str]", source: int) -> None:
    """The pipe closes when the supervisor dies, and then this process must not live on."""
    with os.fdopen(source) as lines:
        for line in lines:
            tasks.put(line.strip())
            if not line.strip():
                return
    os.killpg(0, signal.SIGTERM)
    tasks.put("")
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def main() -> int:
    """Performs a task for each line of input, up to an empty line or the first failure."""
    collect_less_often()
    faulthandler.enable()
    os.environ[pulse.VARIABLE] = str(own := pulse.file_of(os.environ[events.VARIABLE], os.getpid()))
    faulthandler.register(STACK_SIGNAL, os.open(own, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    tasks: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_read_tasks, args=(tasks, os.dup(0)), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while text := tasks.get():
        if text.isidentifier():  # A hint at what the first task will import.
            if find_spec(text):
                import_module(text)
            continue
        try:
            perform(Task.loads(text))
        except BaseException as error:  # noqa: BLE001 (it is passed on, as an event)
            if not (isinstance(error, SparringError) and on_cluster()):
                print(redact(traceback.format_exc()), end="", file=sys.stderr)
            events.emit("answer", pid=os.getpid(), failure=failure_fields(error))
            return 1
        events.emit("answer", pid=os.getpid())
    return 0


if __name__ == "__main__":
    code = main()
    gc.freeze()  # Collecting JAX's objects on the way out would take a third of a second.
    sys.exit(code)
