"""Datasets from outside, and the scripted demonstrator's episodes, stored as chunks."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.data.formats import Episode, Format, Part, find_datasets, formats
from sparring.data.reader import Ingested, Reader, nothing_usable
from sparring.data.rlds.layout import INFO
from sparring.data.sources import SourceFile
from sparring.experience.chunks import ChunkWriter
from sparring.experience.columns import ColumnChunk
from sparring.methods.goal.data_settings import DEMONSTRATIONS, FAILURE, SUCCESS, TRAIN, VAL
from sparring.methods.goal.goals import usable
from sparring.methods.goal.inference import settle
from sparring.methods.goal.layouts import Mapped, UnusableError
from sparring.methods.goal.positions import needs_positions, with_positions
from sparring.methods.goal.ranges import Ranges
from sparring.methods.goal.settings import GoalRecipe
from sparring.methods.goal.signature import Signature, data_signature
from sparring.reporting.events import warn
from sparring.store.records.checksummed_json import sha256
from sparring.store.store import Attempt

_HELD_OUT = "held out"
_BUILT_IN_ENTRY = "bridge"  # The recipe goal-bridge has it, whatever the data.
_VERSION = 2  # raise it when files would turn into other chunks, and they are read again


class _Part(SourceFile):
    """Some episodes of one split. They are read again when what `origin` says of them changes."""

    def __init__(self, name: str, dataset: str, split: str, origin: list[Any]) -> None:
        self.name, self.dataset, self.split = name, dataset, split
        self._origin = json.dumps([dataset, split, *origin]).encode()

    def open(self) -> BinaryIO:
        return io.BytesIO(self._origin)


class _Shard(_Part):
    def __init__(self, part: Part, mapped: Mapped, split: str) -> None:
        origin = [*part.origin, mapped.roles, *([mapped.gripper] if mapped.gripper else [])]
        super().__init__(part.name, mapped.name, split, origin)
        self.episodes, self.mapped = part.read, mapped
        self._content = sha256(json.dumps(part.origin).encode())

    def traces(self) -> dict[str, Any]:
        return {"content": self._content}


class RldsReader(Reader):
    files_per_dataset = 64
    looks_for = " or ".join(kind.title for kind in formats())
    recipe: GoalRecipe

    @cached_property
    def _signature(self) -> Signature:
        if not self.recipe.env:
            return data_signature(self.recipe)
        from sparring.methods.goal.task import GoalEnv

        return GoalEnv(self.recipe, testing=False).signature

    def identity(self) -> str:
        recipe, data = self.recipe, self.recipe.data
        settings: list[Any] = [
            self._signature.shapes,
            recipe.actions.model_dump(include={"motion", "angles", "gripper", "merge"}),
            recipe.language and recipe.language.encoder,
            data.validation if isinstance(data.validation, float) else None,
        ]
        if positions := recipe.actions.merged_positions(*self._signature.shapes["action"]):
            settings.append(positions)
        return f"rlds-{_VERSION} {sha256(json.dumps(settings, sort_keys=True).encode())[:16]}"

    def wants(self, name: str) -> bool:
        return any(kind.wants(name) for kind in formats())

    def settled(self, exclude: str) -> GoalRecipe:
        recipe = self.recipe
        # With an environment, only what the actions mean is left to the data.
        if recipe.env and not (needs_positions(recipe) and not self._signature.choices):
            return recipe
        datasets = [d for each in recipe.data.sources for d in self._datasets(each, exclude)]
        return with_positions(recipe if recipe.env else settle(recipe, datasets), datasets)

    def _datasets(self, source: str, exclude: str) -> list[Format]:
        if not (found := find_datasets(source, exclude)):
            raise nothing_usable(source, self.looks_for, [])
        return found

    def find(self, scratch: Path, exclude: str) -> dict[str, list[SourceFile]]:
        data = self.recipe.data
        if not data.sources and not data.demonstrations:
            raise InputError(
                "There is nothing to learn from. Name a folder or prefix of datasets, as in "
                f"data.sources=bridge_dataset{', or set collect.episodes' * bool(self.recipe.env)}."
            )
        datasets = {source: self._datasets(source, exclude) for source in data.sources}
        offered = [
            (one.name, split) for own in datasets.values() for one in own for split in one.splits
        ]
        demonstrated = [(DEMONSTRATIONS, TRAIN), (DEMONSTRATIONS, VAL)] * bool(data.demonstrations)
        self._require_splits(sorted({*offered, *demonstrated}))
        self._warn_of_unused_features({name for name, _ in offered})
        found: dict[str, list[SourceFile]] = {}
        for source, own in datasets.items():
            if shards := [shard for dataset in own for shard in self._shards(dataset)]:
                found[source] = list(shards)
            else:
                warn(f"{source} has no episodes in a split of data.mixture or data.validation.")
        origin = [self.recipe.to_json()["env"], self.recipe.seed, data.demonstrations]
        for dataset, split in filter(lambda pair: data.uses(*pair), demonstrated):
            found[f"{dataset}:{split}"] = [_Part(f"{dataset}:{split}", dataset, split, origin)]
        return found

    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        found, writer = Ingested(), ChunkWriter(ColumnChunk, out)
        splits: Counter[str] = Counter()
        longest: Counter[str] = Counter()
        ranges = Ranges()
        for part in files:
            assert isinstance(part, _Part)
            for episodes in self._records(part, found):
                held_out = self._held_out(episodes[0])
                for episode in episodes:
                    writer.add(episode, dataset=part.dataset, split=part.split, held_out=held_out)
                    found.steps += len(episode["action"])
                if isinstance(part, _Shard) and not self._signature.choices:
                    ranges.add(part.dataset, episodes, part.mapped.readings)
                found.usable[part.name] = found.usable.get(part.name, 0) + 1
                key = _HELD_OUT if held_out else f"{part.dataset}:{part.split}"
                splits[key] += 1
                longest[key] = max(longest[key], len(episodes[0]["action"]))
        writer.close()
        found.details = {"splits": dict(splits), "longest": dict(longest), "ranges": ranges.found}
        return found

    def require_enough(self, summaries: Sequence[dict[str, Any]]) -> None:
        data, goals = self.recipe.data, self.recipe.goals
        trained: list[int] = []
        judged: list[int] = []
        for key, frames in (pair for summary in summaries for pair in summary["longest"].items()):
            dataset, _, split = key.rpartition(":")
            if key == _HELD_OUT or data.validates(dataset, split):
                judged.append(frames)
            elif data.entry(dataset, split):
                trained.append(frames)
        if not trained:
            raise InputError(
                "No usable episode is left to train on. Check data.mixture and data.validation "
                "against what `sparring inspect` shows."
            )
        if not (judged or self.recipe.env):
            raise InputError(
                f"data.validation={data.validation} holds out no usable episode, so there is "
                "nothing to judge by. Name another split, or a larger share."
            )
        for doubt in Ranges.of(summaries).doubts(self.recipe.actions):
            warn(doubt)
        frames = min(max(own) for own in (trained, judged) if own)
        if not (self.recipe.language or usable(goals, np.array(frames))):
            raise InputError(
                f"goals.delta={list(goals.delta)} leaves no transition in episodes of at most "
                f"{frames} steps. Start it at {frames - 2} or less."
            )

    def _warn_of_unused_features(self, datasets: set[str]) -> None:
        for name in sorted(self.recipe.data.features.keys() - datasets - {_BUILT_IN_ENTRY}):
            warn(
                f"data.features.{name} has no effect. An entry goes by the name in {INFO}, not by "
                f"the folder's, and the data has: {', '.join(sorted(datasets)) or 'none'}."
            )

    def _require_splits(self, offered: list[tuple[str, str]]) -> None:
        data, names = self.recipe.data, [":".join(pair) for pair in offered]
        wanted = {key: "data.mixture" for key, weight in data.mixture.items() if weight}
        if isinstance(data.validation, str):
            wanted[data.validation] = "data.validation"
        for key, setting in wanted.items():
            # A line's own episodes, and a robot's, come later.
            later = key in (SUCCESS, FAILURE) or (self.recipe.env and key.startswith("collected:"))
            if not (later or key in names or key in (split for _, split in offered)):
                way_out = "a weight of 0" if setting == "data.mixture" else "a share such as 0.05"
                raise InputError(
                    f"{setting} names the split '{key}', but the data has: {', '.join(names)}. "
                    f"Use one of those, or {way_out}."
                )

    def _shards(self, dataset: Format) -> Iterator[_Shard]:
        data = self.recipe.data
        if splits := [split for split in dataset.splits if data.uses(dataset.name, split)]:
            mapped = Mapped(dataset, self.recipe, self._signature)
            paths = {path for own in mapped.roles.values() for path in own}
            for split in splits:
                yield from (_Shard(part, mapped, split) for part in dataset.parts(split, paths))

    def _records(self, part: _Part, found: Ingested) -> Iterator[list[Episode]]:
        if not isinstance(part, _Shard):
            from sparring.methods.goal.collecting import demonstrations

            yield from ([e] for e in demonstrations(self.recipe, Seed(self.recipe.seed, part.name)))
            return

        for number, columns in enumerate(part.episodes(), 1):
            try:
                yield list(part.mapped.episodes(columns, part.split))
            except UnusableError as error:
                found.skipped.append({"file": part.name, "reason": f"episode {number}: {error}"})

    def _held_out(self, episode: Episode) -> bool:
        """By content, so that an episode stays on its side as data is added or copied."""
        share = self.recipe.data.validation
        if not isinstance(share, float):
            return False
        start = episode["image" if "image" in episode else "state"][0]
        digest = sha256(episode["action"].tobytes() + bytes(start))
        return int(digest[:8], 16) < share * 16**8
