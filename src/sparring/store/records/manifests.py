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
    """The recipe that the work followed, as JSON."""
    recipe_sha256: str
    """The hash of that recipe."""
    seed: int
    """The recipe's `seed`."""
    code_version: str
    """The version of Sparring that did the work."""
    image: str | None
    """The container image in which it ran, if any."""
    run_id: str
    """The run that the work was part of."""


class Manifest(Provenance):
    """The stored record of one piece of work, with what it read and what it wrote."""

    id: str
    """Such as `go-small/000007/train`. Ids are the edges of the lineage."""
    stage: str
    """The stage that did the work, such as `collect` or `train`."""
    generation: int | None
    """The generation that it belongs to, if any."""
    created: str
    """When it was finished, in ISO 8601."""
    seconds: float
    """How long it took."""
    inputs: list[str]
    """The ids of the manifests that it read."""
    blobs: dict[str, Blob]
    """The path, size and checksum of each file that it wrote, by name."""
    summary: dict[str, Any]
    """A few kB at most; anything that grows goes into a blob."""

    @property
    def line(self) -> str:
        """The name of the line that it belongs to."""
        return self.id.partition("/")[0]

    def result(self, kind: type[D]) -> D:
        """The summary, as the typed result of its stage."""
        return kind.model_validate(self.summary)
