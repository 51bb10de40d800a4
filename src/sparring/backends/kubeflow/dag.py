"""A recipe's graph as a KFP pipeline."""

import re
import tempfile
from collections.abc import Mapping
from inspect import Parameter, Signature
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from kfp import compiler, dsl

from sparring.backends.kubeflow.components import COLLECTED, component, kind_of
from sparring.backends.kubeflow.placement import place
from sparring.backends.limits import require_placeable, require_within_limits, require_workflow_fits
from sparring.backends.literals import literal
from sparring.common.errors import InputError
from sparring.loop.graph import Graph, Step, title
from sparring.loop.parameters import pack
from sparring.recipe.schema import Recipe

Sources = dict[str, tuple[str, str]]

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
    # KFP builds one pipeline at a time, so the inner ones come first.
    of_generations = (step for step in graph.steps if step.entry.per == "generation")
    inner = {
        offset: _generation(recipe, local, list(steps))
        for offset, steps in groupby(of_generations, lambda step: step.offset)
    }

    def pipeline(store: str = default_store, seed: int = default_seed, overrides: str = "") -> None:
        builder = _Builder(
            recipe, local, store, recipe=pack(recipe), seed=seed, overrides=overrides
        )
        builder.add_run(graph, inner)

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
        require_workflow_fits(recipe, _workflow_bytes(recipe, len(text.encode())))
    return text


def pipeline_name(recipe: Recipe) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"sparring-{recipe.name}".lower()).strip("-")


def _workflow_bytes(recipe: Recipe, spec: int) -> int:
    """The size of the finished Workflow: its spec and its compressed status."""
    pods = sum(step.shards for step in Graph.of(recipe).steps)
    return 60_000 + spec + pods * 6_000


class _Standing(NamedTuple):
    head: dsl.Model
    champion: dsl.Model


def _generation(recipe: Recipe, local: bool, steps: list[Step]) -> tuple[Any, Sources]:
    """A generation as a DAG, which the UI folds into one node, and where its inputs come from."""
    own = {step.name for step in steps}
    needed = {source for step in steps for source in step.inputs.values()}
    sources = {name: (step, name) for step, name in sorted(needed) if step not in own}

    def build(store: Any, *artifacts: Any) -> _Standing:
        builder = _Builder(recipe, local, store)
        builder.outputs = dict(zip(sources.values(), artifacts, strict=True))
        for step in steps:
            builder.add(step)
        latest = {name: made for (_, name), made in builder.outputs.items()}
        return _Standing(latest["head"], latest["champion"])

    # KFP takes a pipeline's inputs from its function's signature.
    kinds = {"store": str} | {name: getattr(dsl, kind_of(name)) for name in sources}
    inputs = [Parameter(n, Parameter.POSITIONAL_ONLY, annotation=kind) for n, kind in kinds.items()]
    vars(build)["__signature__"] = Signature(inputs, return_annotation=_Standing)
    return dsl.pipeline(build, name="generation"), sources


class _Builder:
    def __init__(self, recipe: Recipe, local: bool, store: Any, /, **request: Any) -> None:
        self._recipe, self._local, self._store, self._request = recipe, local, store, request
        self.outputs: dict[tuple[str, str], Any] = {}

    def add_run(self, graph: Graph, inner: dict[int | None, tuple[Any, Sources]]) -> None:
        with dsl.ExitHandler(self._task(graph.exit), name="training"):
            # KFP has no loop that carries state, so the graph has its generations unrolled.
            tasks: dict[int | None, dsl.PipelineTask] = {}
            for step in graph.steps:
                if step.entry.per != "generation":
                    self.add(step)
                    continue
                if step.offset not in tasks:
                    generation, sources = inner[step.offset]
                    task = generation(store=self._store, **self._edges(sources))
                    tasks[step.offset] = self._named(task, "generation", step)
                self._made(step, tasks[step.offset].outputs)

    def add(self, step: Step) -> None:
        if not step.entry.shards:
            self._made(step, self._task(step).outputs)
        elif step.shards == 1:  # A loop would cost two more pods.
            self._made(step, self._task(step, shard=0).outputs)
        else:
            name = title(self._recipe, step.stage, step.offset)
            with dsl.ParallelFor(list(range(step.shards)), name=name) as shard:
                task = self._task(step, shard=shard).set_display_name(f"{step.stage} shard")
            self._made(step, {name: dsl.Collected(made) for name, made in task.outputs.items()})

    def _task(self, step: Step, **more: Any) -> dsl.PipelineTask:
        known = {"store": self._store, "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        known |= {"offset": step.offset, **self._request, **more}
        given = {name: known[name] for name in step.entry.parameters}
        for name, edge in self._edges(step.inputs).items():
            given[COLLECTED if isinstance(edge, dsl.Collected) else name] = edge
        task = component(step.entry)(**given)
        task.container_spec.command[-1] = _QUIET + task.container_spec.command[-1]
        if not self._local:
            place(task, step, self._recipe)
        return self._named(task, step.stage, step)

    def _named(self, task: dsl.PipelineTask, what: str, step: Step) -> dsl.PipelineTask:
        # KFP's cache would answer tonight's run with last night's; the store knows what is done.
        task.set_caching_options(False)
        return task.set_display_name(title(self._recipe, what, step.offset))

    def _edges(self, sources: Sources) -> dict[str, Any]:
        return {name: self.outputs[source] for name, source in sources.items()}

    def _made(self, step: Step, outputs: Mapping[str, Any]) -> None:
        self.outputs |= {(step.name, name): made for name, made in outputs.items()}
