"""The users' files behind datasets and checkpoints, from the list that each dataset keeps."""

import json
from typing import Any

from sparring.store.folders import FILES
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.results import Trained
from sparring.store.store import Store

INDEX = "files.json"
"""A dataset's list of files, by fingerprint. It outlives the data."""

Mark = tuple[int, str]
"""A place in a file, and the SHA-256 of the bytes before it."""
Span = tuple[Mark | None, Mark]
Passage = tuple[int, str]
"""A number of rows of a log, and a hash of what they say: see `passages`."""


class DataFile(Document):
    """A file as a dataset read it. Of a log that grew, the lines that one run found new."""

    name: str
    fingerprint: str
    version: str
    """A hash that is the same for a copy, and however the file is read."""
    episodes: int
    arrived: int = 0
    """For a log, a number that rises with the run that first saw it."""
    span: Span | None = None
    """Where the lines of a log begin and end."""
    rows: int | None = None
    """Those that were kept, if it is a log that was not refused."""
    passage: Passage | None = None
    unordered: str | None = None
    """A hash of its rows in any order: see `passages`."""
    repeated_in: list[Passage] = []
    """For `forget`: the passages of the other files that hold these rows too."""


def files_in(store: Store, dataset: Manifest) -> list[DataFile] | None:
    """None if the list is lost."""
    with store.skip_damaged():
        if INDEX in dataset.blobs:
            index = json.loads(store.read(dataset, INDEX))
            return [_file(dataset, *pair) for pair in index.items()]
    return None


def _file(dataset: Manifest, fingerprint: str, entry: dict[str, Any]) -> DataFile:
    as_it_is = dataset.blobs.get(FILES + entry["name"])
    content = as_it_is.sha256 if as_it_is and as_it_is.size else entry.get("content")
    return DataFile(
        name=entry.get("path", entry["name"]),
        fingerprint=fingerprint,
        version=content or fingerprint,
        episodes=entry["episodes"],
        arrived=entry.get("arrived", 0),
        **{key: entry.get(key) for key in ("span", "rows", "passage", "unordered")},
    )


def trained_on(plan: Manifest, train: Manifest | None) -> list[str]:
    """The datasets that a generation itself learns from. A fork or an import only copies."""
    planned = plan.result(Plan)
    unread = train and not train.result(Trained).from_data
    is_copy = planned.imported or (plan.generation == 0 and planned.parent)
    return [] if unread or is_copy else planned.datasets


def files_behind(store: Store, readers: dict[str, list[str]]) -> list[dict[str, Any]]:
    """Each file once, the oldest first. `readers` are the datasets by checkpoint, oldest first."""
    spans: dict[str, list[str]] = {}
    for reference, datasets in readers.items():
        for each in datasets:
            spans.setdefault(each, []).append(reference)
    order = {name: n for n, name in enumerate(readers)}
    listed = store.each(lambda each: files_in(store, store.manifest(each)), spans)
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for (dataset, references), files in zip(spans.items(), listed, strict=True):
        for file in files or ():
            new = file.model_dump(include={"name", "version", "episodes"})
            new |= {"first": references[0], "last": references[0], "datasets": []}
            entry = found.setdefault((file.name, file.version), new)
            entry["last"] = max(entry["last"], references[-1], key=order.__getitem__)
            entry["datasets"].append(dataset)
    return sorted(found.values(), key=lambda each: (order[each["first"]], each["name"]))
