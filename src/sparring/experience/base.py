"""What a generation may read, and where it writes its episodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sparring.common.seeds import Seed
from sparring.experience.chunks import Chunk
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

C = TypeVar("C", bound=Chunk[Any])

SEGMENT = "collect-replay"
"""The shard of a generation that holds its segment of the episode log."""


@dataclass(frozen=True)
class Experience:
    """The stored data that a generation may read."""

    store: Store
    """The line's store. `store.read(manifest, name)` gives the bytes of a manifest's blob."""
    datasets: list[Manifest]
    """What was ingested from `data.sources`."""
    episodes: list[Manifest]
    """The collect shards of the replay window, oldest first."""
    generation: int
    """The generation that is being trained or judged."""
    held_out: list[Manifest] = field(default_factory=list)
    """What was ingested from `evaluate.data`. It is for the referee, and never for training."""
    parent_summary: dict[str, Any] = field(default_factory=dict)
    """For a trainer: the summary of the checkpoint that it goes on from, if that is the line's."""

    def ingested(self, kind: type[C]) -> list[C]:
        """The chunks of this kind that the `Reader` made of `data.sources`."""
        return kind.listed(self.store, self.datasets)

    def collected(self, kind: type[C], generations: int | None = None) -> list[C]:
        """The chunks of the replay window, or of so many of its newest generations."""
        numbers = sorted({shard.generation or 0 for shard in self.episodes})[-(generations or 0) :]
        return kind.listed(self.store, [s for s in self.episodes if (s.generation or 0) in numbers])


@dataclass(frozen=True)
class Shard:
    """One collect step's share of a generation."""

    index: int
    """From 0 to `collect.shards` − 1."""
    seed: Seed
    """The source of this shard's random choices."""
    out: Attempt
    """Where its episodes are written."""
    progress: Callable[[int, int], None]
    """Takes (done, total)."""
    untrained: bool = False
    """Whether the line has had no update yet."""
    sampled: Callable[[int, int], int] | None = None
    """For `sparring bench`: from (total, this shard's part), how many episodes to play."""
    generation: int = 0
    """The generation that the episodes are for."""

    def share(self, total: int, shards: int) -> int:
        """This shard's part of `total` episodes."""
        part = total // shards + (self.index < total % shards)
        return self.sampled(total, part) if self.sampled else part
