"""Calling `evaluate.command` on a stored checkpoint, and reading the scores that it writes."""

import json
import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sparring.arena.evidence import Records
from sparring.common.errors import CorruptError
from sparring.experience.base import Experience
from sparring.learner.metrics import Row
from sparring.methods.external.command import Call, CommandError, working_folder
from sparring.methods.external.numbers import NumberLines
from sparring.recipe.schema import Recipe
from sparring.store.folders import files_of, unpack
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store

# Linux gives a variable 128 KiB, and a seed takes up to 11 characters.
_MOST_SEEDS = 10_000


@dataclass(frozen=True)
class StoredFolder:
    store: Store
    manifest: Manifest


@dataclass(frozen=True)
class Scorer:
    """All that decides a checkpoint's scores, besides the checkpoint and the seeds."""

    code: str | None
    command: list[str]
    params: dict[str, Any]
    needed: list[str]
    """The scores that it must give."""


class Scoring:
    """Keeps the unpacked checkpoints, code and data for the length of an evaluation."""

    def __init__(self, recipe: Recipe, experience: Experience) -> None:
        self._recipe, self._store, self._held_out = recipe, experience.store, experience.held_out
        self._scratch = Path(tempfile.mkdtemp(prefix="sparring-"))
        self._folders: dict[str, Path] = {}
        self._given: dict[tuple[str, str], list[str]] = {}
        """By checkpoint and scorer: the scores of its earlier calls, which later ones must give."""

    def play(self, checkpoint: StoredFolder, scorer: Scorer, seeds: Sequence[int]) -> Records:
        """One value of each score for each seed or, without seeds, each piece of held-out data.

        Raises `CommandError`.
        """
        file, code = self._scratch / "scores.jsonl", self._code(scorer)
        size, rows = min(self._recipe.evaluate.gate.batch, _MOST_SEEDS), list[Row]()
        key = checkpoint.manifest.id, repr(scorer)
        given = {"SPARRING_PARAMS": json.dumps(scorer.params), "SPARRING_SCORES": str(file)}
        given |= self._finding(checkpoint)
        for start in range(0, len(seeds) or 1, size):
            file.unlink(missing_ok=True)
            call, part = Call(self._recipe, "evaluate", scorer.command), seeds[start : start + size]
            if part:
                call.run(code, given | {"SPARRING_SEEDS": ",".join(map(str, part))})
            else:
                call.run(code, given | {"SPARRING_DATA": str(self._data)})
            try:
                rows += _rows(file, len(part))
                _require_whole(
                    rows, self._given.get(key, scorer.needed), "seed" if part else "line"
                )
            except ValueError as error:
                raise call.failure(f"wrote bad $SPARRING_SCORES: {error}") from error
        names = self._given.setdefault(key, list(rows[0]))
        return {name: np.array([row[name] for row in rows]) for name in names}

    def close(self) -> None:
        shutil.rmtree(self._scratch)

    def _code(self, scorer: Scorer) -> Path:
        try:
            return working_folder(self._store, scorer.code, self._scratch)
        except CorruptError as error:
            if scorer.code == self._recipe.code:
                raise
            # `repair` may have given up an older copy, and the line goes on without it.
            raise CommandError(
                "evaluate.command", f"lacks its code: {error}", [], ended_well=False
            ) from error

    @cached_property
    def _data(self) -> Path:
        (folder := self._scratch / "held-out").mkdir()
        for dataset in self._held_out:
            unpack(self._store, dataset, folder)
        return folder

    def _finding(self, stored: StoredFolder) -> dict[str, str]:
        """Sparring's own agents, rules among them, are named as `load_policy` takes them."""
        if files_of(manifest := stored.manifest):
            return {"SPARRING_CHECKPOINT": str(self._folder(stored))}
        reference = f"{manifest.line}@{manifest.generation}"
        return {"SPARRING_CHECKPOINT": reference, "SPARRING_STORE": self._store.uri}

    def _folder(self, stored: StoredFolder) -> Path:
        if (key := stored.manifest.id) not in self._folders:
            folder = Path(tempfile.mkdtemp(prefix="checkpoint-", dir=self._scratch))
            self._folders[key] = unpack(stored.store, stored.manifest, folder, links=True)
        return self._folders[key]


def _rows(file: Path, seeds: int) -> list[Row]:
    lines = NumberLines(file, null_is_nan=True)
    rows = lines.new_rows(final=True)
    if lines.problem:
        raise ValueError(lines.problem)
    if not (rows or seeds):
        raise ValueError("it is empty. Write a line for each piece of the data in $SPARRING_DATA")
    if seeds and len(rows) != seeds:
        raise ValueError(f"it has {len(rows)} lines of scores for {seeds} seeds")
    return rows


def _require_whole(rows: list[Row], needed: list[str], unit: str) -> None:
    names = dict.fromkeys([*(name for row in rows for name in row), *needed])
    for number, row in enumerate(rows, 1):
        for name in names:
            if name not in row:
                raise ValueError(f"{unit} {number} has no '{name}', only {', '.join(row)}")
            if not math.isfinite(row[name]):
                raise ValueError(
                    f"'{name}' of {unit} {number} is not finite: {json.dumps(row[name])}"
                )
