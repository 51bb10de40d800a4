"""Which stored copies of code are still needed. All lines and sweeps of a store share them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from sparring.common.errors import StoreError
from sparring.recipe.code import STORED
from sparring.store.code import HOLDS
from sparring.store.line import Line
from sparring.store.objects import ObjectInfo
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest
from sparring.store.store import RUNS, Store
from sparring.store.sweeps import SWEEPS, SweepRecords
from sparring.store.upkeep.gone import Record, gone, has_checkpoint
from sparring.store.upkeep.inventory import take_inventory

RETRIED_WITHIN_SECONDS = 30 * 24 * 3600


def held_code(hold: ObjectInfo) -> str:
    return STORED + hold.key.rpartition("/")[2]


def holds(store: Store, prefix: str = HOLDS) -> tuple[list[ObjectInfo], list[ObjectInfo]]:
    """Those that count, and those that have lapsed.

    Each holder's newest counts for good. One that went to a cluster may still be run for a while.
    """
    groups = defaultdict(list)
    for info in store.objects.list(prefix):
        groups[info.key.rpartition("/")[0]].append(info)
    counting: list[ObjectInfo] = []
    lapsed: list[ObjectInfo] = []
    for holder, infos in groups.items():
        since = max(info.modified for info in infos)
        if not holder.endswith("/run"):
            since = min(since, time.time() - RETRIED_WITHIN_SECONDS)
        for info in infos:
            (counting if info.modified >= since else lapsed).append(info)
    return counting, lapsed


def _plans(line: Line) -> list[Manifest]:
    """Oldest first. Raises if one is damaged or missing, since it may name any code."""
    begun = [each for each in take_inventory(line).manifests if each.endswith(("/plan", "/train"))]
    return line.store.manifests(sorted({f"{each.rpartition('/')[0]}/plan" for each in begun}))


def unneeded(line: Line, record: Record, candidates: Collection[str]) -> set[str]:
    """Those of the copies that nothing needs, once the line has lost what is in `record`."""
    left = set(candidates)
    try:
        for code in _needed(line, record) if left else ():
            left.discard(code)
            if not left:
                break
    except StoreError as error:
        line.store.passed_over[getattr(error, "key", "") or "code"] = (
            f"Stored code was not pruned, since this may need it: {error}"
        )
        return set()
    return left


def _needed(line: Line, record: Record) -> Iterator[Any]:
    """The cheapest to learn come first."""
    store = line.store
    counting = holds(store)[0]
    yield from map(held_code, counting)
    marked = {info.key.split("/")[1] for info in counting if "/schedule/" in info.key}
    for name in sorted(store.line_names(), key=lambda name: name != line.name):
        each = Line(store, name)
        lost, own = record if name == line.name else gone(each), _plans(each)
        for plan in own:
            if has_checkpoint(lost, each.id(plan.generation or 0, "train"), to_train=False):
                yield plan.recipe.get("code")
        # A schedule that an earlier release made has left no mark, but its pods name their image.
        in_pods = [plan.recipe.get("code") for plan in own if plan.image]
        yield from in_pods[-1:] if name not in marked else ()
    for info in store.objects.list(RUNS):
        if info.key.count("/") == 1 and (run := store.load_sound(info.key, Document)):
            yield run.model_dump().get("recipe", {}).get("code")
    for name in store.objects.folders(SWEEPS):
        if newest := SweepRecords(store, name).newest():
            yield newest.recipe.get("code")
