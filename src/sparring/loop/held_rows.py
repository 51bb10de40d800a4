"""Rows of the users' own logs that training leaves to the off-policy gate for one run."""

import json
import sys

import numpy as np
import safetensors.numpy

from sparring.data.tables.settings import TableData
from sparring.experience.base import Experience
from sparring.experience.tables import HELD, Tables
from sparring.loop.datasets import unused_id
from sparring.loop.log_source import counted_plans, is_log
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.data_files import INDEX, files_in
from sparring.store.line import Line
from sparring.store.passages import marks_by_file, repeated_rows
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
    known = _known(store, tonight, store.sound(_datasets_before(line, parent)))
    if not (held := Tables(Experience(store, tonight, [], 0)).draw_held_out(known, columns)):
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
    """Those of the newest generation or, before the first, of the checkpoint that was forked."""
    if not (plan := next(counted_plans(line), None)) and parent:
        forked = (
            parent.id if parent.line != line.name else line.manifest(0, "plan").summary["parent"]
        )
        found = forked and line.store.find_undamaged(f"{forked.rpartition('/')[0]}/plan")
        plan = found.result(Plan) if found else None
    return [each for each in plan.datasets if not is_log(each)] if plan else []


def _known(store: Store, tonight: list[Manifest], before: list[Manifest]) -> dict[str, int]:
    """By fingerprint, how many first rows of each file are not new. An export may repeat some."""
    known = {f.fingerprint: sys.maxsize for each in before for f in files_in(store, each) or ()}
    ids = {each.id for each in before}
    # A file that was away for some runs keeps the number of the run that first saw it.
    own = [each for each in before if tonight and each.line == tonight[0].line]
    newest = max(_arrivals(store, own).values(), default=-1)
    known |= {key: sys.maxsize for key, n in _arrivals(store, tonight).items() if n <= newest}
    new = [
        (file.fingerprint, marks)
        for dataset in tonight
        if before and dataset.id not in ids
        for file, marks in marks_by_file(store, dataset)
        if file.fingerprint not in known
    ]
    earlier = np.zeros(0, np.uint64)
    for dataset in sorted(before, key=lambda each: each.created, reverse=True) if new else ():
        if len(earlier) < _MOST_COMPARED:
            earlier = np.concatenate([*(m for _, m in marks_by_file(store, dataset)), earlier])
    found = repeated_rows([marks for _, marks in new], earlier[-_MOST_COMPARED:])
    return known | dict(zip((fingerprint for fingerprint, _ in new), found, strict=True))


def _arrivals(store: Store, datasets: list[Manifest]) -> dict[str, int]:
    found: dict[str, int] = {}
    for dataset in datasets:
        with store.skip_damaged():
            index = json.loads(store.read(dataset, INDEX)) if INDEX in dataset.blobs else {}
            found |= {fingerprint: entry.get("arrived", 0) for fingerprint, entry in index.items()}
    return found
