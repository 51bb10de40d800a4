"""A recipe's graph as a KFP pipeline."""

import re
import tempfile
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from sparring.backends.kubeflow.components import (
    collect,
    evaluate,
    ingest,
    promote,
    report,
    train,
    watch,
)
from sparring.backends.kubeflow.placement import place
from sparring.backends.limits import require_placeable, require_within_limits, require_workflow_fits
from sparring.loop.graph import Graph, Step, title
from sparring.loop.parameters import pack
from sparring.recipe.schema import Recipe

_COMPONENTS = {
    "ingest": ingest.ingest,
    "watch": watch.watch,
    "collect": collect.collect,
    "train": train.train,
    "evaluate": evaluate.evaluate,
    "promote": promote.promote,
    "report": report.report,
}
# A failed run's Workflow must last until the next night, which reads its cause. KFP keeps it 1 h.
_KEEP_FAILED_SECONDS = 2 * 24 * 3600
# KFP's executor would log each step's whole input as JSON, and warn of each artifact's preview.
_QUIET = "import logging\nlogging.disable(logging.WARNING)\n"


def compile_pipeline(recipe: Recipe, store: str, *, local: bool = False) -> str:
    """The pipeline as YAML. A local one is the same DAG without placement or retries."""
    require_within_limits(recipe)
    if not local:
        require_placeable(recipe)
    default_store, default_seed = store, recipe.seed

    def pipeline(store: str = default_store, seed: int = default_seed, overrides: str = "") -> None:
        _Builder(recipe, local, store, seed, overrides).add_run()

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
    shards = recipe.collect.shards if recipe.collects else 0
    return 60_000 + spec + recipe.generations * (24_000 + 5_500 * shards)


class _Builder:
    def __init__(self, recipe: Recipe, local: bool, store: Any, seed: Any, overrides: Any) -> None:
        self._recipe, self._local = recipe, local
        self._where = {"store": store, "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        self._request = {"recipe": pack(recipe), "seed": seed, "overrides": overrides}
        self._outputs: dict[tuple[str, str], Any] = {}

    def add_run(self) -> None:
        graph = Graph.of(self._recipe, local=self._local)
        with dsl.ExitHandler(self._add(graph.exit), name="generations"):
            # KFP has no loop that carries state, so the graph has its generations unrolled.
            for step in graph.steps:
                if step.stage != "collect":
                    outputs = self._add(step).outputs
                else:
                    name = title(self._recipe, step.stage, step.offset)
                    with dsl.ParallelFor(list(range(step.shards)), name=name) as shard:
                        task = self._add(step, shard=shard).set_display_name("collect shard")
                    outputs = {"episodes": dsl.Collected(task.outputs["episodes"])}
                self._outputs |= {(step.name, name): made for name, made in outputs.items()}

    def _add(self, step: Step, **more: Any) -> dsl.PipelineTask:
        given = self._request if step.offset is None else {"offset": step.offset}
        edges = {name: self._outputs[source] for name, source in step.inputs.items()}
        task = _COMPONENTS[step.stage](**self._where, **given, **edges, **more)
        task.container_spec.command[-1] = _QUIET + task.container_spec.command[-1]
        # KFP's cache would answer tonight's run with last night's; the store knows what is done.
        task.set_display_name(title(self._recipe, step.stage, step.offset))
        task.set_caching_options(False)
        if not self._local:
            place(task, step.pod, self._recipe)
        return task
