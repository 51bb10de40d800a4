"""The record of the data files that a line has forgotten, which it never reads again.

Each `forget` stores its record twice: before it changes anything, and when it is done. So one that
was cut off is known, and either copy stands in for a damaged other.
"""

import json
from dataclasses import dataclass

import numpy as np

from sparring.store.data_files import DataFile
from sparring.store.line import Line
from sparring.store.named_rows import NAMED
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.registry import Event

DONE = "-done"
_BLOB, _NAMES = "forgotten.json", "names"


class Order(Document):
    """What somebody asked a line to forget."""

    files: list[DataFile]
    who: str
    reason: str
    ends: str | None
    """The line's `identity`, if nothing of it could stay, so that it begins again."""
    history: list[Event]
    """That of the line which ended."""


@dataclass(frozen=True)
class Forgotten:
    manifest: Manifest
    order: Order

    @property
    def is_done(self) -> bool:
        return self.manifest.id.endswith(DONE)


def forgotten(line: Line) -> list[Forgotten]:
    store, found = line.store, dict[str, Forgotten]()
    ids = store.ids_under(f"{line.name}/forgets/")
    for each in sorted(ids, key=lambda each: not each.endswith(DONE)):
        if (name := each.removesuffix(DONE)) not in found:
            with store.skip_damaged():
                manifest = store.manifest(each)
                order = Order.model_validate(json.loads(store.read(manifest, _BLOB)))
                found[name] = Forgotten(manifest, order)
    return list(found.values())


def forgotten_files(line: Line) -> list[DataFile]:
    return [file for each in forgotten(line) for file in each.order.files]


def names_in_order(line: Line, manifest_id: str) -> np.ndarray:
    """The names of the rows that a `forget` withdrew, sorted, from either of its records."""
    store, first = line.store, manifest_id.removesuffix(DONE)
    for each in (first + DONE, first):
        with store.skip_damaged():
            if (manifest := store.find_undamaged(each)) and _NAMES in manifest.blobs:
                return np.frombuffer(store.read(manifest, _NAMES), NAMED)
    return np.zeros(0, NAMED)


def endings(line: Line) -> list[Forgotten]:
    """Those after which the line began again."""
    return [each for each in forgotten(line) if each.order.ends]


def write_order(
    line: Line, manifest_id: str, order: Order, origin: Provenance, names: np.ndarray | None = None
) -> Forgotten:
    """By default the `names` of the rows are those of its twin."""
    out = line.store.attempt(manifest_id)
    if len(names := names_in_order(line, manifest_id) if names is None else names):
        out.write(_NAMES, names.tobytes())
    out.write(_BLOB, order.model_dump_json().encode())
    return Forgotten(out.commit(origin, "forget", None, [], {"files": len(order.files)}), order)
