"""Manifests: the record that a piece of work happened, what it read and what it wrote."""

from datetime import UTC, datetime
from typing import Any

from sparring.store.records.checksummed_json import D, Document


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Blob(Document):
    path: str
    """Relative to the folder named by the manifest's id, so that a store can be moved."""
    size: int
    sha256: str


class Provenance(Document):
    """Who did the work, and by which recipe."""

    recipe: dict[str, Any]
    recipe_sha256: str
    seed: int
    code_version: str
    image: str | None
    run_id: str


class Manifest(Provenance):
    id: str
    """Such as `go-small/000007/train`. Ids are the edges of the lineage."""
    stage: str
    generation: int | None
    created: str
    seconds: float
    inputs: list[str]
    blobs: dict[str, Blob]
    summary: dict[str, Any]
    """A few kB at most; anything that grows goes into a blob."""

    @property
    def line(self) -> str:
        return self.id.partition("/")[0]

    def result(self, kind: type[D]) -> D:
        """The summary, as the typed result of its stage."""
        return kind.model_validate(self.summary)
