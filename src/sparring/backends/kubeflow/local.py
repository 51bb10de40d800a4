"""Running a compiled pipeline on this machine, and following what its steps say."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.common.errors import SparringError, TerminatedError
from sparring.common.signals import handling_stop_signals
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.runtime.supervisor import StepError


def run_pipeline(
    recipe: Recipe, store: str, folder: Path, environment: dict[str, str], listen: events.Listener
) -> dict[str, Any]:
    (folder / "pipeline.yaml").write_text(compile_pipeline(recipe, "", local=True), "utf-8")
    # Not as a parameter: kfp.local rewrites any that contains `python3`.
    return execute(folder / "pipeline.yaml", {}, environment | {"SPARRING_STORE": store}, listen)


def execute(
    package: Path,
    parameters: dict[str, Any],
    environment: dict[str, str] | None = None,
    listen: events.Listener = lambda event: None,
) -> dict[str, Any]:
    """Returns `run_id` and `report`. The log and the events are written beside the package."""
    log, events_file = package.with_name("steps.log"), package.with_name("events.jsonl")
    events_file.write_bytes(b"")
    variables = {events.VARIABLE: str(events_file), "PYTHONUTF8": "1", "PYTHONSAFEPATH": "1"}
    module = "sparring.backends.kubeflow.executor"
    seen: dict[str, events.Event] = {}
    with log.open("wb") as output, events_file.open("rb") as stream:
        executor = subprocess.Popen(
            [sys.executable, "-m", module, str(package), json.dumps(parameters)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**(environment or os.environ), **variables},
            process_group=0,
        )
        lifeline = executor.stdin
        assert lifeline
        tail, ended = events.Tail(stream), False
        with executor, handling_stop_signals(lambda *_: lifeline.close()):
            while not ended:
                time.sleep(0.05)
                ended = executor.poll() is not None
                for event in tail.read():
                    seen.setdefault(event["event"], event)
                    listen(event)
            if lifeline.closed:
                raise TerminatedError("The run was stopped.")
    if failure := seen.get("failure"):
        raise StepError(failure)
    if executor.returncode:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise SparringError(f"The pipeline failed: {last_line}\nThe steps' log: {log}")
    return {"run_id": seen["begun"]["run_id"], "report": seen["report"]["location"]}
