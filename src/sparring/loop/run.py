"""One run of the DAG: what its first step settles, and every later step is told."""

import json
import os
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.store.line import Line
from sparring.store.records.manifests import Provenance
from sparring.store.store import Store
from sparring.version import code_version


def provenance(recipe: Recipe, run_id: str) -> Provenance:
    return Provenance(
        recipe=recipe.to_json(),
        recipe_sha256=recipe.sha256(),
        seed=recipe.seed,
        code_version=code_version(),
        image=os.environ.get("SPARRING_IMAGE"),
        run_id=run_id,
    )


@dataclass(frozen=True)
class Run:
    id: str
    store: str
    recipe: Recipe
    first: int
    """The first generation that this run works on."""
    datasets: list[str]
    on_cluster: bool = False

    @cached_property
    def line(self) -> Line:
        return Line(Store.open(self.store), self.recipe.name)

    def starting_at(self, generation: int) -> "Run":
        return replace(self, first=generation)

    def dumps(self) -> str:
        return json.dumps(asdict(self) | {"recipe": self.recipe.to_json()})

    @classmethod
    def loads(cls, text: str) -> "Run":
        fields = json.loads(text)
        return cls(**fields | {"recipe": recipe_from_json(fields["recipe"])})
