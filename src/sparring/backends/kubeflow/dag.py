"""A recipe as a KFP pipeline: ingest, each generation in turn, and the exit handler."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kfp import compiler, dsl

from sparring.backends.kubeflow.components.collect import collect
from sparring.backends.kubeflow.components.evaluate import evaluate
from sparring.backends.kubeflow.components.ingest import ingest
from sparring.backends.kubeflow.components.promote import promote
from sparring.backends.kubeflow.components.report import report
from sparring.backends.kubeflow.components.train import train
from sparring.backends.kubeflow.placement import place
from sparring.backends.limits import require_spec_fits, require_within_limits
from sparring.loop.parameters import pack
from sparring.recipe.cluster import Stage
from sparring.recipe.schema import Recipe


def compile_pipeline(recipe: Recipe, store: str, *, local: bool = False) -> str:
    """The pipeline as YAML. A local one is the same DAG without placement or retries."""
    require_within_limits(recipe, local=local)
    default_store, default_seed = store, recipe.seed

    def pipeline(store: str = default_store, seed: int = default_seed, overrides: str = "") -> None:
        _Builder(recipe, local).add_run(store=store, seed=seed, overrides=overrides)

    build = dsl.pipeline(name=pipeline_name(recipe), description=recipe.description or None)
    # kfp looks up the source of every frame on the stack for each setting; a new thread has few.
    with ThreadPoolExecutor(1) as thread:
        built = thread.submit(build, pipeline).result()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler.Compiler().compile(built, str(path))
        text = path.read_text(encoding="utf-8")
    if not local:
        require_spec_fits(recipe, text)
    return text


def pipeline_name(recipe: Recipe) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"sparring-{recipe.name}".lower()).strip("-")


class _Builder:
    def __init__(self, recipe: Recipe, local: bool) -> None:
        self.recipe = recipe
        self.local = local

    def step(self, task: dsl.PipelineTask, stage: Stage, name: str) -> dsl.PipelineTask:
        # KFP's cache would answer tonight's run with last night's; the store knows what is done.
        task.set_display_name(name).set_caching_options(False)
        if not self.local:
            place(task, self.recipe, stage)
        return task

    def add_run(self, **parameters: object) -> None:
        parameters |= {"recipe": pack(self.recipe), "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        last = self.step(report(**parameters), "report", "report")
        with dsl.ExitHandler(last, name="generations"):
            first = self.step(ingest(**parameters), "ingest", "ingest")
            before = first
            # KFP has no loop that carries state, so the generations are unrolled.
            for offset in range(self.recipe.generations):
                before = self.add_generation(first, before, offset)

    def add_generation(
        self, first: dsl.PipelineTask, before: dsl.PipelineTask, offset: int
    ) -> dsl.PipelineTask:
        """Steps are named by their place in the run; the generation's number is in the store."""
        recipe = self.recipe
        where = {"run": first.outputs["run"], "offset": offset}
        head, champion = before.outputs["head"], before.outputs["champion"]
        which = f"{offset + 1} of {recipe.generations}"
        collected = {}
        if recipe.collects:
            player = champion if recipe.collect.player == "champion" else head
            shards = recipe.collect.shards
            with dsl.ParallelFor(list(range(shards)), name=f"collect {which}") as shard:
                task = collect(**where, shard=shard, shards=shards, player=player)
                self.step(task, "collect", "collect shard")
            collected["episodes"] = dsl.Collected(task.outputs["episodes"])
        task = train(**where, parent=head, data=first.outputs["data"], **collected)
        challenger = self.step(task, "train", f"train {which}").outputs["checkpoint"]
        task = evaluate(**where, challenger=challenger, champion=champion)
        verdict = self.step(task, "evaluate", f"evaluate {which}").outputs["verdict"]
        task = promote(**where, challenger=challenger, verdict=verdict)
        return self.step(task, "promote", f"promote {which}")
