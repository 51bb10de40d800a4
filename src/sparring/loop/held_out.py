"""Held-out files: stored like other data, and refused if the line trains on them."""

import io
import pkgutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import BinaryIO, NoReturn

from sparring.common.errors import InputError
from sparring.data.reader import Reader
from sparring.data.sources import SourceFile
from sparring.loop.datasets import Progress, ingest_by
from sparring.recipe.schema import Recipe
from sparring.store import folders
from sparring.store.data_files import Passage, files_in, trained_on
from sparring.store.line import Line
from sparring.store.lineage import ancestry
from sparring.store.passages import occurrences, passage_of, repeating
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.plan import Plan
from sparring.store.store import Store


def hold_out(
    line: Line,
    recipe: Recipe,
    parent: Manifest | None,
    datasets: list[str],
    origin: Provenance,
    progress: Progress,
) -> list[str]:
    """The ids of the held-out datasets, for a run that trains on `datasets` from `parent`."""
    if not recipe.evaluate.held_out_sources:
        return []
    store, reader = line.store, pkgutil.resolve_name(recipe.evaluate.held_out_reader)(recipe)
    held = ingest_by(reader, line, origin, progress)
    names = {digest: name for each in held for digest, name in _stored_files(each)}
    ids = [each.id for each in held]
    for digest, name in _contents(store, datasets):
        if digest in names:
            raise InputError(
                f"The held-out file {names[digest]} has the same content as {name} of "
                "data.sources. Remove one of them."
            )
    checked, earlier = _learned_from(line, parent, ids)
    for digest, name in _contents(store, earlier - set(datasets)):
        if digest in names:
            raise InputError(
                f"The held-out file {names[digest]} has been trained on, as {name}. Hold out other "
                f"data, or start anew: name={line.name}-2 start_from=null"
            )
    if recipe.reader and (unchecked := store.sound(sorted(earlier.union(datasets) - checked))):
        _require_other_rows(store, pkgutil.resolve_name(recipe.reader)(recipe), held, unchecked)
    return ids


class _Held(SourceFile):
    def __init__(self, store: Store, dataset: Manifest, name: str) -> None:
        self._store, self._dataset, self.name = store, dataset, name

    @cached_property
    def _content(self) -> bytes:
        return self._store.read(self._dataset, folders.FILES + self.name)

    def open(self) -> BinaryIO:
        return io.BytesIO(self._content)


def _require_other_rows(
    store: Store, reader: Reader, held: list[Manifest], datasets: list[Manifest]
) -> None:
    """A log may have been converted, compressed or cut from a longer one."""

    def refuse(name: str, other: str) -> NoReturn:
        raise InputError(
            f"The held-out file {name} shares its rows with {other}, which is or was trained on. "
            "Hold out rows that no file of data.sources has."
        )

    files = (file for each in datasets for file in files_in(store, each) or ())
    trained, own = {file.passage: file.name for file in files if file.passage}, dict[Passage, str]()
    for dataset in held if trained else ():
        for name in folders.files_of(dataset):
            marks = reader.marks(_Held(store, dataset, name))
            for passage, _ in occurrences(marks, trained):
                refuse(name, trained[passage])
            if found := passage_of(marks):
                own[found] = name
    for dataset in datasets:
        for file, passage in repeating(store, dataset, own):
            refuse(own[passage], file.name)


def _learned_from(
    line: Line, parent: Manifest | None, held: list[str]
) -> tuple[set[str], set[str]]:
    """The datasets that were checked against these files, or else those behind the challenger."""
    store, registry, checked, found = line.store, line.find_registry(), set[str](), set[str]()
    newest = [line.id(registry.latest + 1, "plan")] if registry else []
    newest += [Line(store, parent.line).id(parent.generation or 0, "plan")] if parent else []
    for plan in filter(None, map(store.find_undamaged, newest)):
        if set(held) <= set((planned := plan.result(Plan)).held_out):
            checked.update(planned.datasets)
        else:
            with store.skip_damaged():
                for each in ancestry(store, plan, None)[0]:
                    found.update(trained_on(each, None))
    return checked, found


def _contents(store: Store, datasets: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The hash and name of each of their files, and of each state of a log that has grown."""
    for dataset in store.sound(sorted(datasets)):
        for file in files_in(store, dataset) or ():
            yield file.span[1][1] if file.span else file.version, file.name


def _stored_files(dataset: Manifest) -> Iterator[tuple[str, str]]:
    """An empty file, such as `_SUCCESS`, holds nothing to learn."""
    for name in folders.files_of(dataset):
        if (blob := dataset.blobs[folders.FILES + name]).size:
            yield blob.sha256, name
