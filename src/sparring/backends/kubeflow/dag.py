"""A recipe's graph as a KFP pipeline."""

import re
import tempfile
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from sparring.backends.kubeflow.components import component
from sparring.backends.kubeflow.placement import place
from sparring.backends.limits import require_placeable, require_within_limits, require_workflow_fits
from sparring.backends.literals import literal
from sparring.common.errors import InputError
from sparring.loop.graph import Graph, Step
from sparring.loop.parameters import pack
from sparring.recipe.schema import Recipe

# A failed run's Workflow must last until the next night, which reads its cause. KFP keeps it 1 h.
_KEEP_FAILED_SECONDS = 2 * 24 * 3600
# KFP's executor would log each step's whole input as JSON, and warn of each artifact's preview.
_QUIET = "import logging\nlogging.disable(logging.WARNING)\n"


def compile_pipeline(recipe: Recipe, store: str, *, local: bool = False) -> str:
    """The pipeline as YAML. A local one is the same DAG without placement or retries."""
    require_within_limits(recipe)
    if not local:
        require_placeable(recipe)
    if literal(store) != store:
        raise InputError(
            f"Kubeflow would expand {{{{, $( or $$ in the store {store!r}. Choose another prefix."
        )
    default_store, default_seed = store, recipe.seed

    graph = Graph.of(recipe)

    def pipeline(store: str = default_store, seed: int = default_seed, overrides: str = "") -> None:
        builder = _Builder(
            recipe, local, store, recipe=pack(recipe), seed=seed, overrides=overrides
        )
        builder.add_run(graph)

    config = None
    if recipe.cluster.run_timeout_seconds and not local:
        config = dsl.PipelineConfig(
            active_deadline_seconds=recipe.cluster.run_timeout_seconds,
            ttl_seconds_after_failure=_KEEP_FAILED_SECONDS,
        )
    # KFP copies the description into a YAML comment, where a control character breaks the file.
    description = "".join(c if c.isprintable() else " " for c in recipe.description) or None
    built = dsl.pipeline(
        pipeline, name=pipeline_name(recipe), description=description, pipeline_config=config
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler.Compiler().compile(built, str(path))
        text = path.read_text(encoding="utf-8")
    if not local:
        require_workflow_fits(recipe, _workflow_bytes(graph, len(text.encode())))
    return text


def pipeline_name(recipe: Recipe) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"sparring-{recipe.name}".lower()).strip("-")


def _workflow_bytes(graph: Graph, spec: int) -> int:
    """The size of the finished Workflow: its spec and its compressed status."""
    return 60_000 + spec + sum(step.shards for step in graph.steps) * 6_000


class _Builder:
    def __init__(self, recipe: Recipe, local: bool, store: Any, /, **request: Any) -> None:
        self._recipe, self._local, self._store, self._request = recipe, local, store, request
        self._tasks: dict[str, dsl.PipelineTask] = {}
        self._outputs: dict[tuple[str, str], Any] = {}

    def add_run(self, graph: Graph) -> None:
        with dsl.ExitHandler(self._task(graph.exit), name="training"):
            # KFP has no loop that carries state, so the graph has its generations unrolled.
            for step in graph.steps:
                self._add(step)

    def _add(self, step: Step) -> None:
        if step.shards == 1 or step.parts:  # A loop would cost two more pods.
            task = self._task(step, shard=0)
            outputs = task.outputs
        else:
            # On one machine, the shards would fight over its cores or its accelerator.
            most, name = 1 if self._local else None, step.title(self._recipe)
            with dsl.ParallelFor(list(range(step.shards)), name=name, parallelism=most) as shard:
                task = self._task(step, shard=shard).set_display_name(f"{step.stage} shard")
            outputs = {name: dsl.Collected(made) for name, made in task.outputs.items()}
        self._tasks[step.name] = task
        self._outputs |= {(step.name, name): made for name, made in outputs.items()}

    def _task(self, step: Step, **more: Any) -> dsl.PipelineTask:
        known = {"store": self._store, "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        known |= {"offset": step.offset, **self._request, **more}
        edges = {name: self._outputs[source] for name, source in step.inputs.items()}
        lists = [name for name, edge in edges.items() if isinstance(edge, dsl.Collected)]
        task = component(step, lists)(**{name: known[name] for name in step.parameters}, **edges)
        task.container_spec.command[-1] = _QUIET + task.container_spec.command[-1]
        task.after(*(self._tasks[name] for name in step.after))
        if not self._local:
            place(task, step, self._recipe)
        # KFP's cache would answer tonight's run with last night's; the store knows what is done.
        task.set_caching_options(False)
        return task.set_display_name(step.title(self._recipe))
