"""Withdrawing the stages of an unfinished generation, so that the next run does them again."""

from collections.abc import Collection

from sparring.store.line import Line
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.store import LINES, blob_key
from sparring.store.upkeep.rebuild import STAGES


def withdraw(line: Line, number: int, stage: str = "plan") -> None:
    """Sets this stage aside and all after it: the last goes first."""
    for each in reversed(STAGES[STAGES.index(stage) :]):
        line.store.set_aside_under(line.id(number, each))


def withdraw_if_stuck(line: Line, registry: Registry, datasets: Collection[str]) -> bool:
    """Withdraws a plan that names something damaged, which a new plan would not name.

    That is a dataset other than today's `datasets`, or a parent that has been rolled back.
    """
    store, number = line.store, registry.latest + 1
    if not (manifest := line.find(number, "plan")) or store.has(line.id(number, "evaluate")):
        return False
    plan = manifest.result(Plan)
    stuck = not all(has_blobs(line, each) for each in plan.all_datasets if each not in datasets)
    if plan.rollbacks != registry.rollbacks():
        read = {plan.parent, plan.collector, line.id(plan.champion or 0, "train")}
        stuck = stuck or not all(_is_sound(line, each) for each in read if each)
    if stuck:
        withdraw(line, number)
    return stuck


def has_blobs(line: Line, manifest_id: str) -> bool:
    """By a listing. A stand-in for a lost manifest has none."""
    if not (manifest := line.store.find_undamaged(manifest_id)) or not manifest.blobs:
        return False
    keys = {info.key for info in line.store.objects.list(f"{LINES}{manifest_id}/")}
    return all(blob_key(manifest_id, blob) in keys for blob in manifest.blobs.values())


def _is_sound(line: Line, manifest_id: str) -> bool:
    with line.store.skip_damaged():
        line.store.check(line.store.manifest(manifest_id))
        return True
    return False
