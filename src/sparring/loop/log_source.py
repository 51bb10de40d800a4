"""The decision log as a source of its line, which no recipe has to name."""

import json
import pkgutil
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparring.common import pulse
from sparring.data.reader import Reader
from sparring.data.tables import decided
from sparring.loop.datasets import SKIPPED, unused_id
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.data_files import INDEX
from sparring.store.decisions.head import Head, find_head, read
from sparring.store.decisions.joining import settle
from sparring.store.decisions.upkeep import day_of, erase_days, expire
from sparring.store.forgotten import forgotten_files
from sparring.store.line import Line
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.plan import Plan
from sparring.store.records.results import Trained

_PREFIX = "datasets/log-"
_REASONS_IN_SUMMARY = 5


def is_log(dataset: str) -> bool:
    return dataset.partition("/")[2].startswith(_PREFIX)


def counted_plans(line: Line) -> Iterator[Plan]:
    """The plans whose data has been judged or learned from, or is about to be, the newest first."""
    registry = line.find_registry()
    for number in range(registry.latest + 1, 0, -1) if registry else ():
        plan, train = (line.store.find_undamaged(line.id(number, s)) for s in ("plan", "train"))
        failed = train and not train.result(Trained).finite
        if plan and not failed and registry and number not in registry.withdrawn():
            yield plan.result(Plan)


def ingest_log(line: Line, recipe: Recipe, origin: Provenance) -> list[Manifest]:
    """Settles the log and applies retention. Returns its dataset, if the method learns from it."""
    if production := recipe.production:
        settle(line, production.reward.wait_seconds, production.reward.if_missing)
        erase_days(line, forgotten_files(line))
    expire(line, production)
    if not (production and recipe.reader and (head := find_head(line)).end):
        return []
    reader: Reader = pkgutil.resolve_name(recipe.reader)(recipe)
    spaces, before = reader.spaces, _ingested_before(line, head)
    row_bytes = 4 * sum(int(np.prod(shape)) for shape in head.shapes.values())
    fresh = max(before.end, head.end - decided.most_fresh(row_bytes))
    stretch = before.model_copy(
        update={"end": head.end, "fresh": fresh if recipe.holds_out_rows else head.end}
    )
    counts, skipped = _count(line, before.end, stretch, spaces)
    days: dict[str, dict[str, Any]] = {}
    for page in head.pages:
        name, fingerprint = day_of(line, page)
        days.setdefault(fingerprint, {"name": name, "episodes": 0})["episodes"] += page.episodes
    summary = stretch.model_dump(include=set(decided.Stretch.model_fields)) | {"held_out": 0}
    summary |= {key: summary[key] + count for key, count in counts.items()}
    summary |= {"reader": decided.READER, "files": len(days)}
    summary["first_skipped"] = skipped[:_REASONS_IN_SUMMARY]
    blobs = {decided.SPACES: spaces, SKIPPED: skipped, INDEX: days}
    digest = sha256(json.dumps([summary, blobs]).encode())[:16]
    out = line.store.attempt(unused_id(line, f"{_PREFIX}{head.end:012d}-{digest}"))
    for name, content in blobs.items():
        out.write(name, json.dumps(content).encode())
    if head.end > before.end:
        text = "log: {steps:,} new decisions, of which the gate gets {held_out:,}"
        events.emit("note", message=text.format_map(counts))
    return [out.commit(origin, "ingest", None, [], summary)]


def days_gone(line: Line, datasets: list[str]) -> list[str]:
    """The days of the log that these datasets had, and of which rows are deleted by now."""
    left, gone = Counter[str](), []
    for dataset in line.store.manifests(list(filter(is_log, datasets))):
        for page in find_head(line).pages:
            left.update({day_of(line, page)[1]: page.episodes})
        for fingerprint, day in json.loads(line.store.read(dataset, INDEX)).items():
            gone += [day["name"]] * (left.get(fingerprint, -1) < day["episodes"])
    return sorted(gone)


def has_new_rows(line: Line, datasets: list[str]) -> bool:
    """Whether the datasets hold anything that the newest generation's did not."""
    earlier = next(counted_plans(line), None)

    def content(ids: list[str]) -> tuple[list[str], int]:
        logs = line.store.sound(list(filter(is_log, ids)))
        return [each for each in ids if not is_log(each)], sum(m.summary["steps"] for m in logs)

    return content(datasets) != content(earlier.datasets if earlier else [])


def _ingested_before(line: Line, head: Head) -> decided.Stretch:
    for plan in counted_plans(line):
        for each in filter(is_log, plan.datasets):
            # The id tells the end even if the manifest is lost, so no row is held out twice.
            end = min(int(each.rpartition(_PREFIX)[2].partition("-")[0]), head.end)
            found = line.store.find_undamaged(each)
            counts = found.summary if found and found.summary["steps"] else {"steps": end}
            return decided.Stretch.model_validate(counts | {"end": end})
    return decided.Stretch()


def _count(
    line: Line, start: int, stretch: decided.Stretch, spaces: dict[str, Any] | None
) -> tuple[Counter[str], list[dict[str, str]]]:
    """What the rows from `start` on add to the summary, and why some are set aside."""
    layout = decided.layout_of(spaces)
    counts, reasons, fresh = Counter[str](), Counter[str](), []
    for rows in read(line, start, stretch.end):
        good = np.ones(len(rows), bool)
        for reason, wrong in decided.faults(rows, layout):
            reasons[reason] += int((wrong & good).sum())
            good &= ~wrong
        begun = good & (rows["step"] == 0)
        counts.update(steps=int(good.sum()), episodes=int(begun.sum()), skipped=int((~good).sum()))
        late = rows["position"] >= stretch.fresh
        fresh.append((rows[late][["position", "episode", "step"]], good[late]))
        pulse.beat()
    if fresh:
        rows, good = (np.concatenate(each) for each in zip(*fresh, strict=True))
        counts["held_out"] = int((decided.drawn_since(rows, stretch.fresh) & good).sum())
    listed = (+reasons).most_common()
    return counts, [{"file": "the log", "reason": f"in {n:,} rows, {why}"} for why, n in listed]
