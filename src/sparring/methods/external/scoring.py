"""Calling `evaluate.command` on a stored checkpoint, and reading the scores that it writes."""

import json
import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparring.arena.evidence import Records
from sparring.common.errors import CorruptError
from sparring.learner.metrics import Row
from sparring.methods.external.command import Call, CommandError, working_folder
from sparring.methods.external.numbers import NumberLines
from sparring.methods.external.settings import ExternalRecipe
from sparring.store.folders import unpack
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
    """Keeps the unpacked checkpoints and code for the length of an evaluation."""

    def __init__(self, recipe: ExternalRecipe, store: Store) -> None:
        self._recipe, self._store = recipe, store
        self._scratch = Path(tempfile.mkdtemp(prefix="sparring-"))
        self._folders: dict[str, Path] = {}
        self._given: dict[tuple[str, str], list[str]] = {}
        """By checkpoint and scorer: the scores of its earlier calls, which later ones must give."""

    def play(self, checkpoint: StoredFolder, scorer: Scorer, seeds: Sequence[int]) -> Records:
        """One value of each score for each seed. Raises `CommandError`."""
        folder, file = self._folder(checkpoint), self._scratch / "scores.jsonl"
        code = self._code(scorer)
        size, rows = min(self._recipe.evaluate.gate.batch, _MOST_SEEDS), list[Row]()
        key = checkpoint.manifest.id, repr(scorer)
        for start in range(0, len(seeds), size):
            file.unlink(missing_ok=True)
            call, part = Call(self._recipe, "evaluate", scorer.command), seeds[start : start + size]
            variables = {
                "SPARRING_PARAMS": json.dumps(scorer.params),
                "SPARRING_CHECKPOINT": str(folder),
                "SPARRING_SEEDS": ",".join(map(str, part)),
                "SPARRING_SCORES": str(file),
            }
            call.run(code, variables)
            try:
                rows += _rows(file, len(part))
                _require_whole(rows, self._given.get(key, scorer.needed))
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
    if len(rows) != seeds:
        raise ValueError(f"it has {len(rows)} lines of scores for {seeds} seeds")
    return rows


def _require_whole(rows: list[Row], needed: list[str]) -> None:
    names = dict.fromkeys([*(name for row in rows for name in row), *needed])
    for number, row in enumerate(rows, 1):
        for name in names:
            if name not in row:
                raise ValueError(f"seed {number} has no '{name}', only {', '.join(row)}")
            if not math.isfinite(row[name]):
                raise ValueError(
                    f"'{name}' of seed {number} is not finite: {json.dumps(row[name])}"
                )
