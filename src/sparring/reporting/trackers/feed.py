"""A step's side of its trackers.

Each runs in a process of its own (`worker`), so that neither its crash, its hang nor its exit hooks
can reach training. Whatever goes wrong is a warning.
"""

import hashlib
import importlib.util
import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from sparring.common.errors import SparringError, missing_extra
from sparring.common.redaction import redact, redact_all
from sparring.recipe.plugins import installed
from sparring.recipe.schema import PRIVATE, Recipe
from sparring.reporting.events import warn
from sparring.reporting.trackers.base import Row, TrackedLine
from sparring.store.exports import Export

_PLUG_IN_SECONDS = 60


class _Chosen(NamedTuple):
    name: str
    tracker: str
    """`module:Class`"""
    settings: dict[str, Any]
    package: str | None = None
    """What the extra of the same name installs."""


class Feed:
    """Passes things on at once, however slow a tracker is."""

    def __init__(self) -> None:
        self.workers: list[_Worker] = []

    def __call__(self, row: Row) -> None:
        self.send({"row": redact_all(dict(row))})

    def set_champion(self, export: Export) -> None:
        self.send({"champion": export.manifest.id})

    def send(self, message: dict[str, Any]) -> None:
        for worker in self.workers:
            worker.messages.put(message)


@contextmanager
def tracking(recipe: Recipe, line_identity: str, store: str = "") -> Iterator[Feed]:
    """Starts the recipe's trackers. All steps with one `line_identity` add to one run in each."""
    feed, succeeded = Feed(), False
    for chosen in _chosen(recipe):
        digest = hashlib.sha256(line_identity.encode()).hexdigest()[:16]
        shown = redact_all(recipe.model_dump(mode="json", exclude=set(PRIVATE)))
        line = TrackedLine(recipe.name, digest, shown["description"], shown, store)
        try:
            feed.workers.append(_Worker(chosen, line))
        except (SparringError, OSError) as error:
            warn(f"Nothing is logged to {chosen.name}. {error}")
    try:
        yield feed
        succeeded = True
    finally:
        feed.send({"succeeded": succeeded})
        ended = time.monotonic()
        for worker in feed.workers:
            if problem := worker.wait(ended):
                warn(f"{worker.name} may lack rows of this step: {problem}")


def _chosen(recipe: Recipe) -> Iterator[_Chosen]:
    built_in = [
        ("wandb", "Wandb", "wandb", recipe.wandb.mode != "disabled"),
        ("mlflow", "Mlflow", "mlflow", recipe.mlflow.uri is not None),
        ("tensorboard", "TensorBoard", "tensorboardX", recipe.tensorboard.enabled),
    ]
    for name, kind, package, is_on in built_in:
        if is_on:
            settings = getattr(recipe, name).model_dump(mode="json")
            yield _Chosen(name, f"{__package__}.{name}:{kind}", settings, package)
    for name, settings in recipe.trackers.items():
        if name in (found := installed("sparring.trackers")).names:
            yield _Chosen(name, found[name].value, settings)
        else:
            warn(f"Nothing is logged to {name}. No installed package has such a tracker.")


class _Worker:
    def __init__(self, chosen: _Chosen, line: TrackedLine) -> None:
        if chosen.package and importlib.util.find_spec(chosen.package) is None:
            raise missing_extra("That", chosen.name)
        self.name = chosen.name
        self._seconds = chosen.settings.get("timeout_seconds", _PLUG_IN_SECONDS)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`wait` closes it)
        self._process = subprocess.Popen(
            # Without -P, the `wandb` folder in the working directory could pass for the package.
            [sys.executable, "-P", "-m", f"{__package__}.worker"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            # Ctrl-C is for the step. The worker ends when its input does, with every row written.
            start_new_session=True,
        )
        self.messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.messages.put(chosen._asdict() | {"line": vars(line), "seconds": self._seconds})
        threading.Thread(target=self._write, args=(self._process.stdin,), daemon=True).start()

    def _write(self, pipe: IO[bytes]) -> None:
        """Runs in a thread, since a worker that has stopped reading blocks whoever writes."""
        with pipe:
            message: dict[str, Any] = {}
            while "succeeded" not in message:
                message = self.messages.get()
                line = json.dumps(message, default=float).encode() + b"\n"
                try:
                    while line:
                        line = line[pipe.write(line) :]
                except BrokenPipeError:
                    return  # `wait` reports why the worker ended.

    def wait(self, since: float) -> str | None:
        """What went wrong, if anything did."""
        with self._output as output:
            try:
                status = self._process.wait(max(0, since + self._seconds - time.monotonic()))
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
                return f"it did not finish within {self.name}.timeout_seconds={self._seconds:g}."
            if status == 0:
                return None
            output.seek(0)
            lines = redact(output.read().decode(errors="replace")).strip().splitlines()
        return lines[-1][:500] if lines else f"its process ended with status {status}."
