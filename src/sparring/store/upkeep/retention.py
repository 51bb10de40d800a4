"""What a line still needs, and why."""

from collections.abc import Iterable
from dataclasses import dataclass

from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.upkeep.inventory import Inventory


@dataclass(frozen=True)
class Needs:
    checkpoints: dict[str, str]
    """The reason for keeping each, by id."""
    episodes: set[int]
    """Generations whose shards stay."""
    datasets: set[str]
    planned: str
    """When the newest plan was made. A later dataset may be waiting for the next one."""

    def include(self, manifest: Manifest) -> bool:
        """Whether a checkpoint, shard or dataset keeps its bulk."""
        if manifest.stage == "train":
            return manifest.id in self.checkpoints
        if manifest.stage == "collect":
            return manifest.generation in self.episodes
        return manifest.id in self.datasets or manifest.created >= self.planned


def find_needs(line: Line, registry: Registry, inventory: Inventory, keep: int) -> Needs:
    latest = newest = registry.latest
    while line.id(newest + 1, "plan") in inventory.manifests:
        newest += 1
    recent = range(max(latest + 1 - keep, 0), latest + 1)
    unfinished = range(latest + 1, newest + 1)
    # A rollback goes on from the champion before; after one more promotion, from today's.
    resumable = {registry.head, latest, *registry.champions()[-2:], *unfinished}
    numbers = sorted({*resumable, *recent})
    manifests = line.store.manifests([line.id(number, "plan") for number in numbers])
    plans = {n: Plan.model_validate(m.summary) for n, m in zip(numbers, manifests, strict=True)}

    def checkpoints(generations: Iterable[int]) -> list[str]:
        return [line.id(number, "train") for number in generations]

    read = [each for n in unfinished for each in (plans[n].parent, plans[n].collector) if each]
    reasons = {
        "champion": checkpoints([registry.champion]),
        "earlier champion": checkpoints(event.champion for event in registry.history),
        "head": checkpoints([registry.head]),
        **_forks(line),
        "needed by the unfinished generation": [*checkpoints(unfinished), *read],
        "recent": checkpoints(recent),
    }
    return Needs(
        checkpoints={each: why for why, ids in reversed(reasons.items()) for each in ids},
        episodes={*recent, *unfinished}.union(*(plans[number].replay for number in resumable)),
        datasets={each for number in (*recent, *unfinished) for each in plans[number].datasets},
        planned=manifests[-1].created,
    )


def _forks(line: Line) -> dict[str, list[str]]:
    forks = {}
    for name in line.store.line_names():
        if plan := line.store.find(f"{name}/{0:06d}/plan"):
            parent = plan.summary["parent"]
            if parent and parent.startswith(f"{line.name}/"):
                forks[f"{name} was forked from it"] = [parent]
    return forks
