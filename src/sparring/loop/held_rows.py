"""Rows of the users' own logs that training leaves to the off-policy gate for one run."""

import json
from itertools import islice

import numpy as np
import safetensors.numpy

from sparring.data.tables.repeats import DECIDED, SKETCH, unrepeated
from sparring.data.tables.settings import TableData
from sparring.experience.base import Experience
from sparring.experience.tables import HELD, Tables
from sparring.loop.datasets import unused_id
from sparring.loop.held_out import Learned, behind, content_of
from sparring.loop.log_source import counted_plans, is_log
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.data_files import INDEX, DataFile, files_in
from sparring.store.line import Line
from sparring.store.passages import marks_by_file, occurrences
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.plan import Plan
from sparring.store.store import Store

_MOST_COMPARED = 2_000_000
"""The earlier rows, the newest first, among which a new file's rows are looked for."""


def hold_out_rows(
    line: Line, recipe: Recipe, parent: Manifest | None, datasets: list[str], origin: Provenance
) -> list[str]:
    """The id of a dataset that names such rows of `datasets`, if any are new."""
    columns = recipe.data.columns if isinstance(recipe.data, TableData) else None
    if not (columns and columns.probability):
        return []
    store, own = line.store, [each for each in datasets if not is_log(each)]
    tonight = store.manifests(own)
    new = _new_rows(line, tonight, store.sound(_datasets_before(line, parent)), parent)
    if not (held := Tables(Experience(store, tonight, [], 0)).draw_held_out(new, columns)):
        return []
    data, rows = safetensors.numpy.save(held), len(held["place"])
    digest = sha256(json.dumps(own).encode() + data)[:16]
    out = store.attempt(unused_id(line, f"datasets/held-{digest}"))
    out.write(HELD, data)
    out.write(INDEX, b"{}")
    events.emit("note", message=f"held out for the gate: {rows:,} new rows")
    summary = {"reader": "held-out rows", "files": 0, "skipped": 0, "first_skipped": []}
    summary |= {"episodes": int((held["step"] == 0).sum()), "steps": rows}
    return [out.commit(origin, "ingest", None, own, summary).id]


def _datasets_before(line: Line, parent: Manifest | None) -> list[str]:
    """Those of the newest generation, and of a checkpoint that comes from another line."""
    plans = list(islice(counted_plans(line), 1))
    foreign = parent.id if parent and parent.line != line.name else None
    if parent and not (plans or foreign):
        foreign = line.manifest(0, "plan").summary["parent"]
    if found := foreign and _plan_of(line.store, foreign):
        plans.append(found.result(Plan))
    return [each for plan in plans for each in plan.datasets if not is_log(each)]


def _plan_of(store: Store, checkpoint: str) -> Manifest | None:
    return store.find_undamaged(f"{checkpoint.rpartition('/')[0]}/plan")


def _new_rows(
    line: Line, tonight: list[Manifest], before: list[Manifest], parent: Manifest | None
) -> dict[str, np.ndarray]:
    """By fingerprint, the numbers of a file's rows that no earlier run and no other file has."""
    store, learned = line.store, Learned()
    if plan := parent and _plan_of(store, parent.id):
        with store.skip_damaged():
            learned = behind(line, plan)
    earlier = {f.fingerprint: f for each in before for f in files_in(store, each) or ()}
    # A file that was away for some runs keeps the number of the run that first saw it.
    newest = max(_arrivals(store, [m for m in before if m.line == line.name]).values(), default=-1)
    arrived = _arrivals(store, tonight)
    gone = dict(learned.passages).keys() - {file.passage for file in earlier.values()}
    sketches, known = dict[str, np.ndarray](), list[np.ndarray]()
    for dataset in (each for each in tonight if each not in before):
        marks = dict[str, np.ndarray]()
        if gone:
            marks = {file.fingerprint: own for file, own in marks_by_file(store, dataset)}
        for file, own in marks_by_file(store, dataset, DECIDED, SKETCH):
            if file.fingerprint in earlier or not len(own):
                continue
            is_old = arrived[file.fingerprint] <= newest or content_of(file)[0] in learned.contents
            old = np.full(len(own), is_old)
            for (count, _), start in occurrences(marks.get(file.fingerprint, own[:0]), gone):
                old[start : start + count] = True
            sketches[file.fingerprint] = own
            known.append(old)
    if not sketches:
        return {}
    found = unrepeated(_newest_sketches(store, before), list(sketches.values()), known)
    if (repeated := sum(int((~new).sum()) for new in found)) > 0.1 * sum(map(len, found)):
        message = f"{repeated:,} rows of new files repeat others, or are mixed with rows that do"
        events.emit("note", message=f"{message}, so the gate does not use them")
    return {key: own["row"][new] for (key, own), new in zip(sketches.items(), found, strict=True)}


def _newest_sketches(store: Store, datasets: list[Manifest]) -> np.ndarray:
    """In the order in which their files came, as a later export would have them."""
    found = dict[tuple[int, str, str], np.ndarray]()
    # A dataset's own time does not tell: it has whole seconds, and old files are merged anew.
    newest = {
        m.id: max(map(_order, files_in(store, m) or ()), default=(-1, "", "")) for m in datasets
    }
    for dataset in sorted(datasets, key=lambda each: newest[each.id], reverse=True):
        if sum(len(own) for key, own in found.items() if key > newest[dataset.id]) < _MOST_COMPARED:
            for file, own in marks_by_file(store, dataset, DECIDED, SKETCH):
                found[_order(file)] = own
    return np.concatenate([np.zeros(0, SKETCH), *map(found.__getitem__, sorted(found))])[
        -_MOST_COMPARED:
    ]


def _order(file: DataFile) -> tuple[int, str, str]:
    return file.arrived, file.name, file.fingerprint


def _arrivals(store: Store, datasets: list[Manifest]) -> dict[str, int]:
    return {f.fingerprint: f.arrived for each in datasets for f in files_in(store, each) or ()}
