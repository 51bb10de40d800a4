"""What a line still needs, and why."""

from collections.abc import Iterable
from dataclasses import dataclass

from sparring.common.errors import StoreError
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.sweeps import SweepRecords, sweep_starts
from sparring.store.upkeep.inventory import Inventory
from sparring.store.upkeep.rebuild import place


@dataclass(frozen=True)
class Needs:
    checkpoints: dict[str, str]
    """The reason for keeping each, by id."""
    episodes: set[int]
    """Generations whose shards stay."""
    datasets: set[str]
    planned: str
    """When the newest plan was made. A later dataset may be waiting for the next one."""
    codes: set[str]
    """The stored code of the newest generations and of the last champions. Others may need more."""
    unknown: frozenset[str]
    """The stages whose bulk a damaged or missing plan may have named."""

    def include(self, manifest: Manifest) -> bool:
        """Whether a checkpoint, shard or dataset keeps its bulk."""
        if manifest.stage in self.unknown:
            return True
        if manifest.stage == "train":
            return manifest.id in self.checkpoints
        if manifest.stage == "collect":
            return manifest.generation in self.episodes
        return manifest.id in self.datasets or manifest.created >= self.planned


def find_needs(line: Line, registry: Registry, inventory: Inventory, keep: int) -> Needs:
    latest = registry.latest
    places = [(number or 0, stage) for number, stage in map(place, inventory.manifests)]
    # With collect.lag, a generation has shards before it has a plan.
    ahead = {number for number, _ in places if number > latest}
    newest = max([latest, *(number for number, stage in places if stage != "collect")])
    recent = range(max(latest + 1 - keep, 0), latest + 1)
    unfinished = range(latest + 1, newest + 1)
    # A rollback goes on from the champion before; after one more promotion, from today's.
    resumable = {
        registry.head,
        latest,
        *registry.waiting[-1:],
        *registry.on_trial(),
        *registry.champions()[-2:],
        *unfinished,
    }
    numbers = sorted({*resumable, *recent})
    manifests = line.store.sound([line.id(number, "plan") for number in numbers])
    plans = {each.generation: each.result(Plan) for each in manifests}
    forks, all_known = _forks(line)
    unknown = set() if all_known else {"train"}
    if len(plans) < len(numbers):
        unknown = {"train", "collect", "ingest"}

    def plans_of(generations: Iterable[int]) -> list[Plan]:
        return [plans[number] for number in generations if number in plans]

    def checkpoints(generations: Iterable[int]) -> list[str]:
        return [line.id(number, "train") for number in generations]

    read = [each for plan in plans_of(unfinished) for each in (plan.parent, plan.collector) if each]
    lagging = [each.generation or 0 for each in manifests[-1:] if _lags(each)]
    reasons = {
        "champion": checkpoints([registry.champion]),
        "earlier champion": checkpoints(event.champion for event in registry.history),
        "head": checkpoints([registry.head]),
        "waiting for approval": checkpoints(registry.waiting),
        "canary": checkpoints(registry.on_trial()),
        **forks,
        "needed by the unfinished generation": [*checkpoints(unfinished), *read],
        "recent": checkpoints(recent),
        "collects the next generation": [plan.parent or "" for plan in plans_of(lagging)],
    }
    kept = {each: why for why, ids in reversed(reasons.items()) for each in ids}
    return Needs(
        checkpoints=kept,
        episodes={*recent, *ahead}.union(*(plan.replay for plan in plans_of(resumable))),
        datasets={each for plan in plans_of([*recent, *unfinished]) for each in plan.all_datasets},
        planned=manifests[-1].created if manifests else "",
        codes={
            each.recipe.get("code", "")
            for each in manifests
            if line.id(each.generation or 0, "train") in kept
        },
        unknown=frozenset(unknown),
    )


def _lags(plan: Manifest) -> bool:
    return bool(plan.recipe.get("collect", {}).get("lag"))


def _forks(line: Line) -> tuple[dict[str, list[str]], bool]:
    """The checkpoints that other lines went on from, and whether every line's is known."""
    starts, all_known = sweep_starts(line.store), True
    forks = {f"the sweep {name} starts from it": [start] for name, start in starts.items()}
    if (sweep := SweepRecords.of_trial(line.store, line.name)) and (newest := sweep.newest()):
        forks["another member went on from it"] = newest.parents
    if sweep and sweep.is_damaged():
        all_known = False
    for name in line.store.line_names():
        if (read := _first_inputs(line, name)) is None:
            all_known = False
        elif name != line.name:
            forks[f"{name} was forked from it"] = read
    return forks, all_known


def _first_inputs(line: Line, name: str) -> list[str] | None:
    """Both of a fork's first manifests name its origin. Damage to them is that line's business."""
    known: list[str] | None = []
    for step in ("plan", "train"):
        try:
            if first := line.store.find(f"{name}/{0:06d}/{step}"):
                return [each for each in first.inputs if each.startswith(f"{line.name}/")]
        except StoreError:
            known = None
    return known
