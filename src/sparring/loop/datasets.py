"""Ingest: brings the recipe's data sources into the store, reading only what is new.

A dataset holds the content of a set of files, known by their fingerprints. It serves for as long
as the sources still hold every one of them, under any name. Many small ones are merged, by
reading their files again, so that new files every night do not make a line ever slower.
"""

import json
import pkgutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.common.errors import InputError
from sparring.common.redaction import redact_all
from sparring.data.pieces import Cut, cut, pieces_of, vanished
from sparring.data.reader import Reader, nothing_usable
from sparring.data.sources import SourceFile, check_source, require_apart
from sparring.data.tables.settings import TableData
from sparring.loop.exclusion import Exclusion, some
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.data_files import INDEX
from sparring.store.line import Line
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.store import LINES, Attempt, DamagedError, Store, blob_key
from sparring.store.summaries import Summary
from sparring.store.upkeep.unfinished import has_blobs

SKIPPED, STAMPS = "skipped.json", "stamps.json"
_PARALLEL_DOWNLOADS = 16
_MOST_SMALL_DATASETS = 12
_MOST_MERGED_BYTES = 32 << 20
_MOST_STRANDED = 0.5
"""Of the rows that need a next one. A log that has merely lost some steps stays far below it."""
_REASONS_IN_SUMMARY = 5
_CHARACTERS_IN_SUMMARY = 200

Progress = Callable[[int, int], None]
Index = dict[str, dict[str, Any]]
"""`{name, episodes, arrived}` by fingerprint. The name is the file's when it was read."""


@dataclass(frozen=True)
class _Stored:
    manifest: Manifest
    index: Index

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.manifest.blobs.values())


@dataclass(frozen=True)
class _Draft:
    attempt: Attempt
    index: Index
    skipped: list[dict[str, str]]
    summary: dict[str, Any]


def check_sources(recipe: Recipe) -> None:
    """Stops a run, before any work, if a source is not there."""
    recipe.require_data_is_read()
    require_apart(recipe)
    for source in recipe.all_sources:
        try:
            check_source(source)
        except InputError as error:
            raise InputError(f"{recipe.key_of(source)}: {error}") from error


def settled(recipe: Recipe, store: Store) -> Recipe:
    """With what its reader infers from the data."""
    check_sources(recipe)
    if not (recipe.data.sources and recipe.reader):
        return recipe
    reader: Reader = pkgutil.resolve_name(recipe.reader)(recipe)
    return reader.settled(store.uri)


def ingest(
    line: Line, recipe: Recipe, provenance: Provenance, progress: Progress
) -> list[Manifest]:
    """The datasets that together hold exactly what the sources hold now, sorted by id.

    `progress` takes (files read, files to read). A dataset of unusable files has no episodes.
    """
    check_sources(recipe)
    only_the_log = recipe.production and not recipe.data.sources
    if not recipe.ingests or recipe.reader is None or only_the_log:
        return []
    return ingest_by(pkgutil.resolve_name(recipe.reader)(recipe), line, provenance, progress)


def ingest_by(
    reader: Reader, line: Line, provenance: Provenance, progress: Progress
) -> list[Manifest]:
    with tempfile.TemporaryDirectory(prefix="sparring-ingest-") as scratch:
        sources: dict[str, list[SourceFile]] = {}
        by_name: dict[str, SourceFile] = {}  # sources may overlap
        for source, files in reader.find(Path(scratch), line.store.uri).items():
            if not files:
                raise nothing_usable(source, reader.looks_for, [])
            sources[source] = [by_name.setdefault(file.name, file) for file in files]
        return _Ingest(line, reader, provenance).run(sources, progress)


def unused_id(line: Line, name: str) -> str:
    """The id of some content. A manifest outlives its pruned blobs, and then blocks its id."""
    manifest_id, copy = f"{line.name}/{name}", 1
    while line.store.has(manifest_id) and not has_blobs(line, manifest_id):
        copy += 1
        manifest_id = f"{line.name}/{name}-{copy}"
    return manifest_id


class _Ingest:
    def __init__(self, line: Line, reader: Reader, provenance: Provenance) -> None:
        self.line, self.store, self.reader, self.provenance = line, line.store, reader, provenance
        self.identity = reader.identity()
        self._catalogue = Summary(line, "datasets")
        """By id: its `reader`, and a file that the sources `lack`, if it is out of use."""

    def run(self, sources: dict[str, list[SourceFile]], progress: Progress) -> list[Manifest]:
        files = [file for listed in sources.values() for file in listed]
        stamps = Summary(self.line, "stamps")
        known = self._fingerprint(files, stamps.entries)
        forgotten = Exclusion(self.line)
        if self.reader.reads_logs:
            notes = Summary(self.line, "logs")
            files, cuts = self._divide(files, notes.entries or {}, forgotten)
            sources = {", ".join(sources): files}
        stored, dormant = self._stored({file.fingerprint for file in files})
        sources = forgotten.remaining(sources, {k for each in stored for k in each.index})
        present = {
            file.fingerprint: file for own in [*sources.values()][::-1] for file in own[::-1]
        }
        if self.reader.reads_logs:
            _number_arrivals(present, stored, (notes.entries or {}).get("arrived", {}))
        kept = _cover(stored, set(present))
        # Only beside new files, so that a run which is repeated finds the same datasets.
        if sum(len(dataset.index) for dataset in kept) < len(present):
            merged = _worth_merging(kept, self.reader.files_per_dataset)
            kept = [dataset for dataset in kept if dataset.manifest.id not in merged]
        groups = self._groups(present, stored, kept)
        attempts = [self.store.attempt(self._free_id(group)) for group in groups]
        try:
            drafts = list(self._read(groups, attempts, progress))
            self._require_sound_rows(kept, drafts)
            self._require_usable(sources, kept, drafts)
            summaries = [dataset.manifest.summary for dataset in kept]
            self.reader.require_enough(summaries + [draft.summary for draft in drafts])
        except BaseException:
            for attempt in attempts:
                attempt.discard()
            raise
        fresh = [d.attempt.commit(self.provenance, "ingest", None, [], d.summary) for d in drafts]
        used = sorted([*(dataset.manifest for dataset in kept), *fresh], key=lambda m: m.id)
        lacking = {
            each.manifest.id: min(each.index.keys() - present, default="") for each in stored
        }
        entries = {each: lack for each, lack in lacking.items() if lack} | {m.id: "" for m in used}
        self._catalogue.save(
            dormant
            | {each: {"reader": self.identity, "lack": lack} for each, lack in entries.items()}
        )
        if known:
            stamps.save(known)
        if self.reader.reads_logs:
            notes.save(cuts | {"arrived": {k: f.arrived for k, f in present.items()}})
        return used

    def _divide(
        self, files: list[SourceFile], notes: dict[str, Any], forgotten: Exclusion
    ) -> tuple[list[SourceFile], dict[str, Any]]:
        """The pieces of logs, and the notes by which the next run divides them in the same way."""
        marks = {mark for span in forgotten.spans for mark in span if mark}
        earlier = {name: [Cut(*c) for c in own] for name, own in notes.get("cuts", {}).items()}
        sought = sorted(digest for _, digest in marks)
        cuts = cut(files, earlier, marks, anew=sought != notes.get("sought", []))
        if gone := vanished(earlier, cuts).keys() - cuts.keys():
            events.emit("note", message=f"Gone from the sources, and not trained on: {some(gone)}")
        if torn := [name for name, own in cuts.items() if own[-1].waits]:
            events.warn(f"The last line has no line end, and waits for one, in {some(torn)}.")
        kept = marks if self.reader.needs_whole_logs else None
        pieces = {file.name: pieces_of(file, cuts[file.name], kept) for file in files}
        forgotten.add_lines(pieces.values())
        self.reader.forgotten = forgotten.rows()
        noted = {"cuts": {name: list(map(list, own)) for name, own in cuts.items()}}
        return [piece for own in pieces.values() for piece in own], noted | {"sought": sought}

    def _fingerprint(
        self, files: Sequence[SourceFile], saved: dict[str, str] | None
    ) -> dict[str, str]:
        """Gives the stamped files their fingerprints. Returns all that are known, by stamp."""
        if not (stamped := [(file.stamp, file) for file in files if file.stamp]):
            return {}
        known = dict(saved or {})
        if saved is None:  # Sparring 0.1.0 kept them in manifests.
            for manifest in self._whole("listings", None):
                known |= self._listed(manifest, STAMPS)
        new = {stamp: file for stamp, file in stamped if stamp not in known}
        # Before Python 3.12 a cached property holds one lock for all instances, so download first.
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            list(pool.map(lambda file: file.open().close(), new.values()))
        known |= {stamp: file.fingerprint for stamp, file in new.items()}
        for stamp, file in stamped:
            file.fingerprint = known[stamp]
        return known

    def _whole(self, folder: str, ids: list[str] | None) -> list[Manifest]:
        """Of these manifests, or all in one of the line's folders, those that have their blobs."""
        prefix = f"{self.line.name}/{folder}/"
        keys = {info.key for info in self.store.objects.list(LINES + prefix)}
        return [
            manifest
            for manifest in self.store.sound(self.store.ids_under(prefix) if ids is None else ids)
            if manifest.blobs
            and all(blob_key(manifest.id, blob) in keys for blob in manifest.blobs.values())
        ]

    def _stored(self, present: set[str]) -> tuple[list[_Stored], dict[str, Any]]:
        """The datasets that may serve, and the catalogue's entries for those that cannot."""
        entries = self._catalogue.entries
        dormant = {
            each: entry
            for each, entry in (entries or {}).items()
            if entry["reader"] != self.identity or (entry["lack"] and entry["lack"] not in present)
        }
        stored = []
        ids = None if entries is None else sorted(entries.keys() - dormant)
        for manifest in self._whole("datasets", ids):
            if (reader := manifest.summary["reader"]) != self.identity:
                dormant[manifest.id] = {"reader": reader, "lack": ""}
            elif index := self._listed(manifest, INDEX):
                stored.append(_Stored(manifest, index))
        return stored, dormant

    def _listed(self, manifest: Manifest, name: str) -> dict[str, Any]:
        """A list of files. If it is damaged it is set aside, and the files are read again."""
        with self.store.skip_damaged():
            try:
                return dict(json.loads(self.store.read(manifest, name)))
            except DamagedError as error:
                self.store.set_aside(error.key)
                raise
        return {}

    def _groups(
        self, present: dict[str, SourceFile], stored: list[_Stored], kept: list[_Stored]
    ) -> list[list[SourceFile]]:
        """The files to read, a list for each new dataset.

        Files that have outlasted a dataset stay apart from new ones, so a file that changes every
        night is soon alone.
        """
        wanted = set(present).difference(*(dataset.index for dataset in kept))
        new = wanted.difference(*(dataset.index for dataset in stored))
        most = self.reader.files_per_dataset
        groups = []
        for fingerprints in (wanted - new, new):
            files = sorted((present[each] for each in fingerprints), key=lambda file: file.name)
            groups += [files[start : start + most] for start in range(0, len(files), most)]
        return groups

    def _free_id(self, files: list[SourceFile]) -> str:
        content = json.dumps([self.identity, sorted(file.fingerprint for file in files)])
        return unused_id(self.line, f"datasets/{sha256(content.encode())[:16]}")

    def _read(
        self, groups: list[list[SourceFile]], attempts: list[Attempt], progress: Progress
    ) -> Iterator[_Draft]:
        done, total = 0, sum(map(len, groups))

        def counted(files: list[SourceFile]) -> Iterator[SourceFile]:
            nonlocal done
            for file in files:
                yield file
                done += 1
                progress(done, total)

        for files, attempt in zip(groups, attempts, strict=True):
            found = self.reader.ingest(counted(files), attempt)
            index: Index = {
                file.fingerprint: {
                    "name": file.name,
                    "episodes": found.usable.get(file.name, 0),
                    "arrived": file.arrived,
                    **file.traces(),
                    **found.traces.get(file.fingerprint, {}),
                }
                for file in files
            }
            skipped = found.refused + found.skipped
            for entry in found.refused[:_REASONS_IN_SUMMARY]:
                events.warn("{file}: {reason}.".format(**entry))
            attempt.write(INDEX, json.dumps(index).encode())
            attempt.write(SKIPPED, json.dumps(redact_all(skipped)).encode())
            summary = found.details | {
                "reader": self.identity,
                "episodes": sum(found.usable.values()),
                "steps": found.steps,
                "files": len(files),
                "skipped": len(skipped) + found.unlisted,
                "first_skipped": [
                    {key: _shortened(entry[key]) for key in ("file", "reason")}
                    for entry in skipped[:_REASONS_IN_SUMMARY]
                ],
            }
            yield _Draft(attempt, index, skipped, summary)

    def _require_sound_rows(self, kept: list[_Stored], drafts: list[_Draft]) -> None:
        """Some faults of logs show only when their rows are joined across files and nights."""
        recipe = self.reader.recipe
        if not (self.reader.reads_logs and isinstance(data := recipe.data, TableData)):
            return
        if not (columns := data.columns) or not (columns.decision or columns.episode):
            return
        from sparring.experience.base import Experience
        from sparring.experience.tables import Tables

        datasets = [dataset.manifest for dataset in kept]
        datasets += [
            d.attempt.draft(self.provenance, "ingest", None, [], d.summary) for d in drafts
        ]
        with self.store.skip_damaged():  # Training sets a damaged dataset aside.
            tables = Tables(Experience(self.store, datasets, [], 0))
            tables.require_ids_of_their_own()
            if columns.episode and not columns.next_observation:
                tables.require_joined(columns, max(data.max_bad_share, _MOST_STRANDED))
                if not (len(tables) and (recipe.production or getattr(recipe, "acts", False))):
                    tables.require_a_step(columns)

    def _require_usable(
        self, sources: dict[str, list[SourceFile]], kept: list[_Stored], drafts: list[_Draft]
    ) -> None:
        index: Index = {}
        for part in [*(dataset.index for dataset in kept), *(draft.index for draft in drafts)]:
            index |= part
        for source, files in sources.items():
            entries = [index[file.fingerprint] for file in files]
            if any(entry["episodes"] for entry in entries):
                continue
            skipped = [entry for draft in drafts for entry in draft.skipped]
            for dataset in kept:
                skipped += json.loads(self.store.read(dataset.manifest, SKIPPED))
            names = {entry["name"] for entry in entries}
            archives = tuple(f"{name}/" for name in names)
            own = [e for e in skipped if e["file"] in names or e["file"].startswith(archives)]
            raise nothing_usable(source, self.reader.looks_for, own)


def _number_arrivals(
    present: dict[str, SourceFile], stored: list[_Stored], noted: dict[str, int]
) -> None:
    """The numbers are kept twice, so that losing a dataset or the summary does not reorder logs."""
    arrived = noted | {k: entry["arrived"] for each in stored for k, entry in each.index.items()}
    tonight = max(arrived.values(), default=-1) + 1
    for fingerprint, file in present.items():
        file.arrived = arrived.get(fingerprint, tonight)


def _cover(stored: list[_Stored], present: set[str]) -> list[_Stored]:
    """Datasets that share no file and hold none that has gone; the largest are tried first."""
    kept, free = [], set(present)
    for dataset in sorted(stored, key=lambda each: (-len(each.index), each.manifest.id)):
        if free.issuperset(dataset.index):
            kept.append(dataset)
            free.difference_update(dataset.index)
    return kept


def _worth_merging(datasets: list[_Stored], most_files: int) -> set[str]:
    """The smallest, for as long as the next is of their order: a file is seldom read again."""
    small = sorted(
        (
            d
            for d in datasets
            if 2 * d.size <= _MOST_MERGED_BYTES and 2 * len(d.index) <= most_files
        ),
        key=lambda each: (len(each.index), each.manifest.id),
    )
    if len(small) < _MOST_SMALL_DATASETS:
        return set()
    merged, files, size = set[str](), 0, 0
    for dataset in small:
        count = len(dataset.index)
        full = files + count > most_files or size + dataset.size > _MOST_MERGED_BYTES
        if len(merged) > 1 and (full or count > 2 * files):
            break
        merged.add(dataset.manifest.id)
        files, size = files + count, size + dataset.size
    return merged


def _shortened(text: str) -> str:
    half = _CHARACTERS_IN_SUMMARY // 2
    return text if len(text) <= _CHARACTERS_IN_SUMMARY else f"{text[:half]}…{text[-half:]}"
