"""A checkpoint is a folder, which the user's commands write and score."""

import json
import math
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparring.arena.evidence import Contestant, Records
from sparring.arena.referees import EpisodeReferee
from sparring.errors import InputError, TerminatedError
from sparring.experience.base import Experience
from sparring.learner.metrics import DivergedError, Row, is_loss
from sparring.methods.external.command import Call
from sparring.methods.external.numbers import NumberLines
from sparring.methods.external.settings import ExternalRecipe
from sparring.methods.socket import BaseMethod, Job, Written
from sparring.reporting import events
from sparring.seeds import Seed
from sparring.store.code import unpack_code
from sparring.store.folders import entries, unpack, write_folder
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

MOST_FILES = 10_000


@dataclass(frozen=True)
class StoredFolder:
    store: Store
    manifest: Manifest


class External(BaseMethod[ExternalRecipe]):
    def create_checkpoint(self, experience: Experience, seed: Seed, out: Attempt) -> Written:
        return self._train(experience, seed, out, None)

    def train_checkpoint(self, job: Job) -> Written:
        return self._train(job.experience, job.seed, job.out, job)

    def import_checkpoint(self, path: Path, out: Attempt) -> Written:
        try:
            root, paths = (path, _entries(path)) if path.is_dir() else (path.parent, [path])
            if not any(each.is_file() for each in paths):
                raise InputError(f"{path} holds no file. Name the checkpoint's folder.")
            return Written(write_folder(out, root, paths))
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error

    @classmethod
    def load_checkpoint(cls, store: Store, manifest: Manifest) -> StoredFolder:
        return StoredFolder(store, manifest)

    def referee(self, experience: Experience) -> "CommandReferee":
        return CommandReferee(self.recipe, experience.store)

    def _train(self, experience: Experience, seed: Seed, out: Attempt, job: Job | None) -> Written:
        store, call = experience.store, Call(self.recipe, "train")
        count, rows = job.parent.summary["updates"] if job else 0, list[Row]()
        with tempfile.TemporaryDirectory(prefix="sparring-") as name:
            scratch = Path(name)
            data, output, metrics = scratch / "data", scratch / "output", scratch / "metrics.jsonl"
            data.mkdir()
            output.mkdir()
            for dataset in experience.datasets:
                unpack(store, dataset, data)
            variables = {
                "SPARRING_PARAMS": json.dumps(self.recipe.params),
                "SPARRING_GENERATION": str(experience.generation),
                "SPARRING_SEED": str(seed.integer()),
                "SPARRING_DATA": str(data),
                "SPARRING_OUTPUT": str(output),
                "SPARRING_METRICS": str(metrics),
            }
            if job:
                variables["SPARRING_PARENT"] = str(unpack(store, job.parent, scratch / "parent"))
            lines = NumberLines(metrics)

            def follow(final: bool = False) -> bool:
                new = lines.new_rows(final=final)
                for row in new if job else ():
                    rows.append(_finite(row) | {"update": count + len(rows) + 1})
                    job.log(rows[-1])  # type: ignore[union-attr]
                if job and job.should_stop():
                    raise TerminatedError("train.command was told to stop.")
                return bool(new)

            call.run(_working_folder(self.recipe, store, scratch), variables, follow)
            follow(final=True)
            if lines.problem:  # A chart is not worth a checkpoint.
                events.warn(f"Left out of $SPARRING_METRICS: {call.redacted(lines.problem)}.")
            paths = _entries(output) if output.is_dir() else []
            if not any(path.is_file() for path in paths):
                raise call.failure("wrote nothing into $SPARRING_OUTPUT")
            return Written(write_folder(out, output, paths), count + len(rows), rows)


class CommandReferee(EpisodeReferee):
    def __init__(self, recipe: ExternalRecipe, store: Store) -> None:
        self._recipe, self._store = recipe, store
        self._scratch = Path(tempfile.mkdtemp(prefix="sparring-"))
        self._folders: dict[str, Path] = {}

    def run(self, agent: Contestant, episodes: int, seed: Seed) -> Records:
        call, file = Call(self._recipe, "evaluate"), self._scratch / "scores.jsonl"
        file.unlink(missing_ok=True)
        seeds = seed.numpy().choice(2**31, episodes, replace=False)
        variables = {
            "SPARRING_PARAMS": json.dumps(self._recipe.params),
            "SPARRING_CHECKPOINT": str(self._folder(agent.params)),
            "SPARRING_SEEDS": ",".join(map(str, seeds)),
            "SPARRING_SCORES": str(file),
        }
        call.run(_working_folder(self._recipe, self._store, self._scratch), variables)
        try:
            return self._scores(NumberLines(file), episodes)
        except ValueError as error:
            raise call.failure(f"wrote bad $SPARRING_SCORES for {agent.name}: {error}") from error

    def close(self) -> None:
        shutil.rmtree(self._scratch)

    def _folder(self, stored: StoredFolder) -> Path:
        if (key := stored.manifest.id) not in self._folders:
            folder = self._scratch / f"checkpoint-{len(self._folders)}"
            self._folders[key] = unpack(stored.store, stored.manifest, folder)
        return self._folders[key]

    def _scores(self, lines: NumberLines, seeds: int) -> Records:
        rows = lines.new_rows(final=True)
        if lines.problem:
            raise ValueError(lines.problem)
        if len(rows) != seeds:
            raise ValueError(f"it has {len(rows)} lines of scores for {seeds} seeds")
        settings = self._recipe.evaluate
        needed = [settings.gate.score or self.score, *(floor.score for floor in settings.floors)]
        names = dict.fromkeys([*(name for row in rows for name in row), *needed])
        for number, row in enumerate(rows, 1):
            for name in names:
                if name not in row:
                    raise ValueError(f"seed {number} has no '{name}', only {', '.join(row)}")
                if not math.isfinite(row[name]):
                    raise ValueError(
                        f"'{name}' of seed {number} is not finite: {json.dumps(row[name])}"
                    )
        return {name: np.array([row[name] for row in rows]) for name in names}


def _working_folder(recipe: ExternalRecipe, store: Store, scratch: Path) -> Path:
    """A step's own copy of the code, so that what a command leaves there reaches no other."""
    if not (folder := scratch / "code").exists():
        folder.mkdir()
        if recipe.code:
            unpack_code(store, recipe.code, folder)
    return folder


def _entries(folder: Path) -> list[Path]:
    paths, files = [], 0
    for path in entries(folder):
        paths.append(path)
        if (files := files + path.is_file()) > MOST_FILES:
            raise InputError(
                f"A checkpoint has at most {MOST_FILES:,} files. Pack them in an archive."
            )
    return paths


def _finite(row: Row) -> Row:
    """As for a built-in method, a loss that is not finite ends the generation."""
    for name, value in row.items():
        if is_loss(name) and not math.isfinite(value):
            raise DivergedError(f"train.command logged {name} as {json.dumps(value)}")
    return {name: value for name, value in row.items() if math.isfinite(value)}
