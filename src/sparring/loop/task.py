"""One execution of a step of the graph, as a supervisor sends it to the process that does it."""

import json
from dataclasses import dataclass, replace

from sparring.common.redaction import protect
from sparring.loop.graph import shards_of, title
from sparring.loop.run import Run, on_cluster, provenance
from sparring.loop.table import Stage, stage_named
from sparring.recipe.batch_checks import DeviceSetup, cpu_device_count
from sparring.recipe.schema import Recipe
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line
from sparring.store.records.manifests import Provenance
from sparring.store.store import Store


@dataclass(frozen=True)
class Task:
    stage: str
    store: str
    run_id: str
    recipe: Recipe
    offset: int | None = None
    shard: int | None = None
    offered: str | None = None
    """For the ingest of `sparring import`: the path of the checkpoint."""
    timeout_seconds: int | None = None
    """For a step that shares its pod, which Kubernetes therefore cannot time."""

    def __post_init__(self) -> None:
        protect(self.recipe.to_json())  # Every process that may speak of a step has its task.

    @property
    def entry(self) -> Stage:
        return stage_named(self.stage, self.recipe)

    @property
    def title(self) -> str:
        return title(self.recipe, self.stage, self.offset, self.shard)

    @property
    def label(self) -> str:
        """Its name in events: `train`, `collect 2`."""
        several = self.shard is not None and shards_of(self.recipe, self.entry) > 1
        return f"{self.stage} {self.shard}" if several else self.stage

    @property
    def line(self) -> Line:
        return Line(Store.open(self.store), self.recipe.name)

    @property
    def placed_as(self) -> str | None:
        """On a cluster, the key under `cluster` that sizes its pod."""
        return self.entry.placed_as(self.recipe) if on_cluster() else None

    def load_run(self) -> Run:
        return Run.load(self.store, self.run_id)

    def settled(self) -> "Task":
        """With the recipe as ingest stored it, which names the run's code and inferred settings."""
        return replace(self, recipe=self.load_run().recipe)

    def provenance(self) -> Provenance:
        return provenance(self.recipe, self.run_id)

    def generation_and_devices(self) -> tuple[int | None, DeviceSetup]:
        """Its generation, and how it will set JAX up."""
        if self.offset is None:
            cpus = cpu_device_count(self.recipe, self.recipe.train.hosts)
            return None, DeviceSetup(cpus, self.recipe.gpu_deterministic)
        run = self.load_run()
        plan = run.line.find(run.first + self.offset, "plan")
        recipe = stored_recipe(self.store, plan.recipe) if plan else run.recipe
        setup = DeviceSetup(cpu_device_count(recipe), recipe.gpu_deterministic)
        return run.first + self.offset, setup

    def dumps(self) -> str:
        return json.dumps(vars(self) | {"recipe": self.recipe.to_json()})

    @classmethod
    def loads(cls, text: str) -> "Task":
        fields = json.loads(text)
        return cls(**fields | {"recipe": stored_recipe(fields["store"], fields["recipe"])})
