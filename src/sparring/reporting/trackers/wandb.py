"""Metrics for Weights & Biases.

wandb runs in a process of its own (`wandb_worker`), so that neither its crash, its hang nor its
exit hooks can reach training.
"""

import hashlib
import importlib.util
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from sparring.errors import SparringError, missing_extra
from sparring.recipe.schema import Recipe
from sparring.reporting.events import warn

KEY_VARIABLE = "WANDB_API_KEY"
# wandb's client retries the refusal of such an id, so all that we may see is a time-out.
_IF_DELETED = " (If the line's run was deleted in wandb, set wandb.id to a new name.)"

Log = Callable[[dict[str, float]], None]


@contextmanager
def wandb_log(recipe: Recipe, line_identity: str) -> Iterator[Log]:
    """Gives a function that logs a row, which holds `update` and `generation` among its numbers.

    All steps with one `line_identity` add to one wandb run. Whatever goes wrong is a warning.
    """
    with ExitStack() as stack:
        log: Log = _drop
        if recipe.wandb.mode != "disabled":
            try:
                log = stack.enter_context(_worker(recipe, line_identity))
            except (SparringError, OSError) as error:
                warn(f"Nothing is logged to wandb. {error}")
        yield log


def _drop(row: dict[str, float]) -> None:
    pass


@contextmanager
def _worker(recipe: Recipe, line_identity: str) -> Iterator[Log]:
    if importlib.util.find_spec("wandb") is None:
        raise missing_extra(f"wandb.mode={recipe.wandb.mode}", "wandb")
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            # Without -P, the `wandb` folder in the working directory could pass for the package.
            [sys.executable, "-P", "-m", "sparring.reporting.trackers.wandb_worker"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=_environment(recipe.wandb.mode),
            # Ctrl-C is for the step. The worker ends when its input does, with every row written.
            start_new_session=True,
        )
        messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        messages.put(_run_arguments(recipe, line_identity))
        threading.Thread(target=_feed, args=(messages, process.stdin), daemon=True).start()
        exit_code = 1
        try:
            yield lambda row: messages.put(dict(row))
            exit_code = 0
        finally:
            messages.put(exit_code)
            if problem := _wait(process, output, recipe.wandb.timeout_seconds):
                advice = _IF_DELETED if recipe.wandb.mode == "online" else ""
                warn(f"wandb may lack rows of this step: {problem}{advice}")


def _environment(mode: str) -> dict[str, str]:
    environment = os.environ | {"WANDB_ERROR_REPORTING": "false"}
    # It would share the service of whichever program started this one, and that one's settings.
    environment.pop("WANDB_SERVICE", None)
    key = environment.pop(KEY_VARIABLE, "").strip()
    if mode == "offline":
        return environment
    if not key:
        raise SparringError(
            f"wandb.mode=online needs {KEY_VARIABLE}. Export it, or on a cluster name its Secret "
            f"in cluster.secrets.{KEY_VARIABLE}."
        )
    return environment | {KEY_VARIABLE: key}


def _run_arguments(recipe: Recipe, line_identity: str) -> dict[str, Any]:
    return recipe.wandb.model_dump(mode="json") | {
        "id": recipe.wandb.id or hashlib.sha256(line_identity.encode()).hexdigest()[:16],
        "name": recipe.name,
        "notes": recipe.description or None,
        # These two sections may hold private addresses, and say nothing about learning.
        "config": recipe.model_dump(mode="json", exclude={"notify", "cluster"}),
    }


def _feed(messages: "queue.SimpleQueue[Any]", pipe: IO[bytes]) -> None:
    """Runs in a thread, since a worker that has stopped reading blocks whoever writes."""
    with pipe:
        message: Any = {}
        while isinstance(message, dict):
            message = messages.get()
            line = json.dumps(message, default=float).encode() + b"\n"
            try:
                while line:
                    line = line[pipe.write(line) :]
            except BrokenPipeError:
                return  # `_wait` reports why the worker ended.


def _wait(process: "subprocess.Popen[bytes]", output: IO[bytes], seconds: float) -> str | None:
    """What went wrong, if anything did."""
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return f"it did not finish within wandb.timeout_seconds={seconds:g}."
    if status == 0:
        return None
    output.seek(0)
    lines = output.read().decode(errors="replace").strip().splitlines()
    cause = lines[-1] if lines else f"its process ended with status {status}."
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        cause = cause.replace(key, f"${KEY_VARIABLE}")
    return cause[:500]
