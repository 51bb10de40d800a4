"""Held-out files: stored like other data, and refused if the line trains on them."""

import pkgutil
from collections.abc import Iterable, Iterator

from sparring.common.errors import InputError
from sparring.loop.datasets import Progress, ingest_by
from sparring.recipe.schema import Recipe
from sparring.store import folders
from sparring.store.data_files import files_in, trained_on
from sparring.store.line import Line
from sparring.store.lineage import ancestry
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
    for digest, name in _contents(store, _learned_from(line, parent, ids) - set(datasets)):
        if digest in names:
            raise InputError(
                f"The held-out file {names[digest]} has been trained on, as {name}. Hold out other "
                f"data, or start anew: name={line.name}-2 start_from=null"
            )
    return ids


def _learned_from(line: Line, parent: Manifest | None, held: list[str]) -> set[str]:
    """The datasets behind the next challenger, unless these files have been checked before."""
    store, registry, found = line.store, line.find_registry(), set[str]()
    newest = [line.id(registry.latest + 1, "plan")] if registry else []
    newest += [Line(store, parent.line).id(parent.generation or 0, "plan")] if parent else []
    for plan in filter(None, map(store.find_undamaged, newest)):
        if not set(held) <= set(plan.result(Plan).held_out):
            with store.skip_damaged():
                for each in ancestry(store, plan, None)[0]:
                    found.update(trained_on(each, None))
    return found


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
