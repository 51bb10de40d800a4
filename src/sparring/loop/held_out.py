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
from sparring.loop.log_source import is_log
from sparring.recipe.schema import Recipe
from sparring.store import folders
from sparring.store.data_files import DataFile, Passage, files_in, trained_on
from sparring.store.line import Line
from sparring.store.lineage import forebears
from sparring.store.passages import occurrences, passage_of, repeating
from sparring.store.records.checksummed_json import Document
from sparring.store.records.manifests import Manifest, Provenance
from sparring.store.records.plan import Plan
from sparring.store.store import Store
from sparring.store.summaries import Summary
from sparring.store.upkeep.gone import pruned_ids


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
    for digest, name in earlier.contents.items():
        if digest in names:
            raise InputError(
                f"The held-out file {names[digest]} has been trained on, as {name}. Hold out other "
                f"data, or start anew: name={line.name}-2 start_from=null"
            )
    if recipe.reader and (unchecked := {*earlier.datasets, *datasets} - checked):
        whole = store.sound(sorted(unchecked - pruned_ids(line)))
        reader = pkgutil.resolve_name(recipe.reader)(recipe)
        _require_other_rows(store, reader, held, whole, earlier.passages)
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
    store: Store,
    reader: Reader,
    held: list[Manifest],
    datasets: list[Manifest],
    earlier: list[tuple[Passage, str]],
) -> None:
    """A log may have been converted, compressed or cut from a longer one."""

    def refuse(name: str, other: str) -> NoReturn:
        raise InputError(
            f"The held-out file {name} shares its rows with {other}, which is or was trained on. "
            "Hold out rows that no file of data.sources has."
        )

    files = (file for each in datasets for file in files_in(store, each) or ())
    trained = dict(earlier) | {file.passage: file.name for file in files if file.passage}
    own = dict[Passage, str]()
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


class Learned(Document):
    """What a checkpoint and its ancestors were trained on."""

    plan: list[str] = []
    """The id and the time of the checkpoint's plan."""
    datasets: list[str] = []
    contents: dict[str, str] = {}
    passages: list[tuple[Passage, str]] = []
    """These two give the files' names."""

    def with_plans(self, store: Store, plans: list[Manifest]) -> "Learned":
        read = {each for plan in plans for each in trained_on(plan, None) if not is_log(each)}
        new = sorted(read.difference(self.datasets))
        files = [file for each in store.sound(new) for file in files_in(store, each) or ()]
        passages = dict(self.passages) | {file.passage: file.name for file in files if file.passage}
        return Learned(
            plan=[plans[0].id, plans[0].created] if plans else self.plan,
            datasets=[*self.datasets, *new],
            contents=self.contents | dict(map(content_of, files)),
            passages=list(passages.items()),
        )


def _learned_from(line: Line, parent: Manifest | None, held: list[str]) -> tuple[set[str], Learned]:
    """The datasets that were checked against these files, or else what is behind the challenger."""
    store, registry, checked, learned = line.store, line.find_registry(), set[str](), Learned()
    newest = [Line(store, parent.line).id(parent.generation or 0, "plan")] if parent else []
    newest += [line.id(registry.latest + 1, "plan")] if registry else []
    for plan in filter(None, map(store.find_undamaged, newest)):
        if set(held) <= set((planned := plan.result(Plan)).held_out):
            checked.update(planned.datasets)
        elif plan.id == newest[0]:
            with store.skip_damaged():
                learned = behind(line, plan)
        else:
            learned = learned.with_plans(store, [plan])
    return checked, learned


def behind(line: Line, plan: Manifest) -> Learned:
    """The ancestry is followed only as far as the plan that an earlier run has summed up."""
    summary, plans = Summary(line, "learned"), list[Manifest]()
    known = Learned.model_validate(summary.entries or {})
    for each in forebears(line.store, plan):
        if [each.id, each.created] == known.plan:
            break
        plans.append(each)
    else:
        known = Learned()
    damaged = len(line.store.passed_over)
    learned = known.with_plans(line.store, plans)
    if len(line.store.passed_over) == damaged:
        summary.save(learned.model_dump(mode="json"))
    return learned


def _contents(store: Store, datasets: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The hash and name of each of their files, and of each state of a log that has grown."""
    for dataset in store.sound(sorted(datasets)):
        yield from map(content_of, files_in(store, dataset) or ())


def content_of(file: DataFile) -> tuple[str, str]:
    return file.span[1][1] if file.span else file.version, file.name


def _stored_files(dataset: Manifest) -> Iterator[tuple[str, str]]:
    """An empty file, such as `_SUCCESS`, holds nothing to learn."""
    for name in folders.files_of(dataset):
        if (blob := dataset.blobs[folders.FILES + name]).size:
            yield blob.sha256, name
