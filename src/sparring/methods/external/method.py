"""A checkpoint is a folder, which the user's commands write and score."""

import json
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sparring.arena.referees import Referee
from sparring.common.errors import InputError, TerminatedError
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.learner.metrics import DivergedError, Row, is_loss
from sparring.methods.external.command import Call, working_folder
from sparring.methods.external.left_out import LARGEST_CREDENTIAL, is_private
from sparring.methods.external.numbers import NumberLines
from sparring.methods.external.referee import command_referee
from sparring.methods.external.scoring import StoredFolder
from sparring.methods.external.settings import ExternalRecipe, merged
from sparring.methods.socket import BaseMethod, Job, Written
from sparring.reporting import events
from sparring.store.credential_files import CredentialFiles
from sparring.store.folders import entries, unpack, write_folder
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained
from sparring.store.store import Attempt, Store

MOST_FILES = 10_000


class External(BaseMethod[ExternalRecipe]):
    def create_checkpoint(self, experience: Experience, seed: Seed, out: Attempt) -> Written:
        return self._train(experience, seed, out, None)

    def train_checkpoint(self, job: Job) -> Written:
        return self._train(job.experience, job.seed, job.out, job)

    def import_checkpoint(self, path: Path, out: Attempt) -> Written:
        try:
            skips = partial(_is_private, CredentialFiles(path))
            root, paths = (path, _entries(path, skips)) if path.is_dir() else (path.parent, [path])
            if not any(each.is_file() for each in paths):
                raise InputError(f"{path} holds no file. Name the checkpoint's folder.")
            return Written(write_folder(out, root, paths))
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error

    @classmethod
    def load_checkpoint(cls, store: Store, manifest: Manifest) -> StoredFolder:
        return StoredFolder(store, manifest)

    def require_buildable(self, parent: Manifest | None, changed: list[str]) -> None:
        if not self.recipe.evaluate.command:
            self.recipe.require_packages(
                "onnxruntime", *["pyarrow"] * bool(self.recipe.evaluate.data)
            )

    def referee(self, experience: Experience) -> Referee:
        recipe = self.recipe
        if recipe.evaluate.command:
            return command_referee(recipe, experience)
        # Only this gate needs Gymnasium's spaces and the readers of tables.
        from sparring.methods.external.logs import read_held_out
        from sparring.methods.logged_referee import LoggedReferee

        referee = LoggedReferee(recipe, partial(read_held_out, recipe, experience), recipe.served)
        referee.fresh = not recipe.evaluate.data
        return referee

    def _train(self, experience: Experience, seed: Seed, out: Attempt, job: Job | None) -> Written:
        store, recipe = experience.store, self.recipe
        call = Call(recipe, "train", recipe.train.command)
        count, rows = job.parent.result(Trained).updates if job else 0, list[Row]()
        with tempfile.TemporaryDirectory(prefix="sparring-") as name:
            scratch = Path(name)
            data, output, metrics = scratch / "data", scratch / "output", scratch / "metrics.jsonl"
            data.mkdir()
            output.mkdir()
            for dataset in experience.datasets:
                unpack(store, dataset, data)
            variables = {
                "SPARRING_PARAMS": json.dumps(merged(recipe.evaluate.params, recipe.params)),
                "SPARRING_GENERATION": str(experience.generation),
                "SPARRING_SEED": str(seed.integer()),
                "SPARRING_DATA": str(data),
                "SPARRING_OUTPUT": str(output),
                "SPARRING_METRICS": str(metrics),
            }
            if recipe.production:
                from sparring.methods.external.decisions import write_decisions

                log = write_decisions(recipe.production, experience, scratch / "decisions.jsonl")
                variables["SPARRING_LOG"] = str(log)
            if job:
                parent = unpack(store, job.parent, scratch / "parent", links=True)
                variables["SPARRING_PARENT"] = str(parent)
            lines = NumberLines(metrics)

            def follow(final: bool = False) -> bool:
                new = lines.new_rows(final=final)
                for row in new if job else ():
                    rows.append(_finite(row) | {"update": count + len(rows) + 1})
                    job.log(rows[-1])  # type: ignore[union-attr]
                if job and job.should_stop():
                    raise TerminatedError("train.command was told to stop.")
                return bool(new)

            call.run(working_folder(store, recipe.code, scratch), variables, follow)
            follow(final=True)
            if lines.problem:  # A chart is not worth a checkpoint.
                events.warn(f"Left out of $SPARRING_METRICS: {lines.problem}.")
            paths = _entries(output) if output.is_dir() else []
            if not any(path.is_file() for path in paths):
                raise call.failure("wrote nothing into $SPARRING_OUTPUT")
            return Written(write_folder(out, output, paths), count + len(rows), rows)


def _is_private(credentials: CredentialFiles, path: Path) -> bool:
    """A checkpoint may well hold `rng.key`, so only a hidden name or the content counts."""
    private = is_private(path.name)
    if not private and path.is_file() and path.stat().st_size <= LARGEST_CREDENTIAL:
        private = bool(credentials.stored_reason("", path.read_bytes()))
    if private:
        events.warn(f"{path} is left out, since it holds version control or credentials.")
    return private


def _entries(folder: Path, skips: Callable[[Path], bool] = lambda path: False) -> list[Path]:
    paths, files = [], 0
    for path in entries(folder, skips):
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
