"""Which datasets hold a data file, and which checkpoints have learned from it by any route."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from sparring.store.data_files import DataFile, Passage, files_in, trained_on
from sparring.store.forgotten import endings
from sparring.store.line import Line
from sparring.store.named_rows import NAMED, among, by_name, names_by_file, without
from sparring.store.passages import repeating
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.store import Store
from sparring.store.upkeep.rebuild import place


class _Sources(NamedTuple):
    datasets: list[str]
    checkpoints: list[str]
    """Its parent, and the agents whose episodes it has learned from."""
    files: list[DataFile]
    """What is known of an ancestor whose line has since forgotten these, and begun again."""


class Trail:
    """Reads each manifest and list once. Both outlive pruning, so the trail does too."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.dataset = cache(store.manifest)
        self.files = cache(lambda each: files_in(store, self.dataset(each)))
        self._sources = cache(self._read_sources)

    def datasets_of(self, line: Line) -> list[str]:
        return self.store.ids_under(f"{line.name}/datasets/")

    def checkpoints_of(self, line: Line) -> list[str]:
        """With the one that an unfinished generation would store."""
        if not (registry := line.find_registry()):
            return []
        last = line.unfinished(registry) or registry.latest
        return [line.id(number, "train") for number in range(last + 1)]

    def known_files(self, line: Line) -> list[DataFile]:
        """Those of the line and of its ancestors in other lines, the first to be read first."""
        behind = [one for _, one in sorted(self._behind(self.checkpoints_of(line)).items())]
        # Times are whole seconds, so ties keep the order of the generations that read them.
        datasets = [*(each for one in behind for each in one.datasets), *self.datasets_of(line)]
        ordered = sorted(dict.fromkeys(datasets), key=lambda each: self.dataset(each).created)
        listed = [*(one.files for one in behind), *map(self.files, ordered)]
        return [file for files in listed for file in files or ()]

    def names_of(self, line: Line, files: list[DataFile]) -> np.ndarray:
        """Those of the files' own rows, sorted.

        A row is not their own if the line had it before, or if a version that stays has it too.
        """
        chosen, paths = {file.fingerprint for file in files}, {file.name for file in files}
        parts = [np.zeros(0, NAMED)]
        for each in self.holding(self.datasets_of(line), files):
            listed = names_by_file(self.store, self.dataset(each))
            parts += [own for file, own in listed if file.fingerprint in chosen]
        if not len(names := by_name(np.concatenate(parts))):
            return names
        since = min(file.arrived for file in files)
        for dataset in map(self.dataset, self.datasets_of(line)):
            for file, own in names_by_file(self.store, dataset):
                stays = file.fingerprint not in chosen
                if stays and (file.arrived < since or file.name in paths):
                    names = without(names, own)
        return names

    def with_repeats(self, line: Line, files: list[DataFile], names: np.ndarray) -> list[DataFile]:
        """The files, each with the line's other files that hold its rows, such as later exports."""
        found = {file.passage: set(file.repeated_in) for file in files if file.passage}
        for each in self.datasets_of(line):
            for other, passage in repeating(self.store, self.dataset(each), found):
                found[passage].update({other.passage or passage} - {passage})
            for other, own in names_by_file(self.store, self.dataset(each)) if len(names) else ():
                if other.passage and other.passage not in found and among(own, names).any():
                    next(iter(found.values()), set()).add(other.passage)
        return [
            file.model_copy(update={"repeated_in": sorted(found[file.passage])})
            if file.passage
            else file
            for file in files
        ]

    def holding(self, datasets: Iterable[str], files: Collection[DataFile]) -> list[str]:
        keys = _keys(files)
        return [each for each in datasets if keys & _keys(self.files(each) or ())]

    def tainted(self, checkpoints: Collection[str], files: Collection[DataFile]) -> list[str]:
        behind, keys, heirs = self._behind(checkpoints), _keys(files), defaultdict(list)
        held = set(self.holding({each for one in behind.values() for each in one.datasets}, files))
        found, waiting = set[str](), []
        for each, sources in behind.items():
            if held.intersection(sources.datasets) or keys & _keys(sources.files):
                waiting.append(each)
            for source in sources.checkpoints:
                heirs[source].append(each)
        while waiting:
            if (each := waiting.pop()) not in found:
                found.add(each)
                waiting += heirs[each]
        return [each for each in checkpoints if each in found]

    def _behind(self, checkpoints: Iterable[str]) -> dict[str, _Sources]:
        found, waiting = dict[str, _Sources](), set(checkpoints)
        while ids := sorted(waiting):
            found |= zip(ids, self.store.each(self._sources, ids), strict=True)
            waiting = {each for one in ids for each in found[one].checkpoints} - found.keys()
        return found

    def _read_sources(self, checkpoint: str) -> _Sources:
        line, number = self._located(checkpoint)
        manifest, train = line.manifest(number, "plan"), line.find(number, "train")
        plan = manifest.result(Plan)
        named = {plan.parent, plan.collector, *(line.id(n, "train") for n in plan.replay)}
        named.update(each for each in (train.inputs if train else ()) if each.endswith("/train"))
        sources = _Sources(trained_on(manifest, train), [], [])
        for each in filter(None, named - {checkpoint}):
            if each.startswith(f"{line.name}/") or self._still_stands(each, manifest):
                sources.checkpoints.append(each)
                continue
            for ending in endings(self._located(each)[0]):
                if ending.manifest.created >= manifest.created:
                    sources.files.extend(ending.order.files)
        return sources

    def _still_stands(self, checkpoint: str, heir: Manifest) -> bool:
        """Its line may have been deleted, and the name used again by a younger one."""
        line, number = self._located(checkpoint)
        plan = line.find(number, "plan")
        return plan is not None and plan.created <= heir.created

    def _located(self, checkpoint: str) -> tuple[Line, int]:
        return Line(self.store, checkpoint.partition("/")[0]), place(checkpoint)[0] or 0


def _keys(files: Iterable[DataFile]) -> set[str | Passage]:
    return {
        key
        for file in files
        for key in (file.fingerprint, file.version, file.passage, file.unordered, *file.repeated_in)
        if key
    }
