"""One run of the graph: what its first step settles, and every later step reads from the store."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sparring.common.errors import InputError
from sparring.common.version import code_version
from sparring.recipe.cluster import IMAGE_VARIABLE
from sparring.recipe.schema import Recipe
from sparring.store.code_imports import stored_recipe
from sparring.store.line import Line
from sparring.store.objects import MissingError
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.records.manifests import Provenance
from sparring.store.store import RUNS, Store


def on_cluster() -> bool:
    """Whether this is a pod that a back end placed. A notebook's pod is not."""
    return IMAGE_VARIABLE in os.environ and "KUBERNETES_SERVICE_HOST" in os.environ


def require_run_id(run_id: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", run_id):
        raise InputError(
            f"{run_id!r} is not a run id; it looks like a macro that nothing has expanded. "
            "Use the pipeline that `sparring compile` writes, unchanged."
        )


def provenance(recipe: Recipe, run_id: str) -> Provenance:
    return Provenance(
        recipe=recipe.to_json(),
        recipe_sha256=recipe.sha256(),
        seed=recipe.seed,
        code_version=code_version(),
        image=os.environ.get(IMAGE_VARIABLE),
        run_id=run_id,
    )


class RunRecord(Document):
    """`runs/ID.json`. It lasts until the run has succeeded, since a failed one may be retried."""

    recipe: dict[str, Any]
    first: int
    datasets: list[str]
    held_out: list[str] = []
    idle: bool = False

    @staticmethod
    def key(run_id: str) -> str:
        return f"{RUNS}{run_id}.json"

    @classmethod
    def find(cls, store: Store, run_id: str) -> "RunRecord | None":
        try:
            return store.load(cls.key(run_id), cls)[0]
        except MissingError:
            return None

    @property
    def last(self) -> int:
        """The last generation that the run was to finish."""
        return int(self.first + self.recipe["generations"] - 1)


@dataclass(frozen=True)
class Run:
    id: str
    store: str
    recipe: Recipe
    first: int
    """The first generation that this run works on."""
    datasets: list[str]
    on_cluster: bool = False
    held_out: list[str] = field(default_factory=list)
    idle: bool = False
    """Whether there is nothing new to learn from, so that its generations' stages do nothing."""

    @cached_property
    def line(self) -> Line:
        return Line(Store.open(self.store), self.recipe.name)

    def starting_at(self, generation: int) -> "Run":
        return replace(self, first=generation)

    def save(self) -> None:
        data = {"datasets": self.datasets, "held_out": self.held_out, "idle": self.idle}
        record = RunRecord(recipe=self.recipe.to_json(), first=self.first, **data)
        self.line.store.objects.put(record.key(self.id), seal(record))

    @classmethod
    def load(cls, store: str, run_id: str) -> "Run":
        require_run_id(run_id)
        if not (record := RunRecord.find(Store.open(store), run_id)):
            raise InputError(
                f"The store {store} has no run {run_id} under way. Its first step is `ingest`, "
                "with the same store and run id."
            )
        recipe = stored_recipe(store, record.recipe)
        rest = on_cluster(), record.held_out, record.idle
        return cls(run_id, store, recipe, record.first, record.datasets, *rest)
