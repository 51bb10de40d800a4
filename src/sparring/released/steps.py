"""`sparring.stages.steps`, which pipelines compiled by Sparring 0.1.0 call by name.

They hand the artifact `run` from step to step, and tell the report what Kubeflow thinks of the run.
"""

import json
from pathlib import Path
from typing import Any

from sparring.backends.kubeflow import steps
from sparring.backends.kubeflow.steps import Artifact
from sparring.loop.parameters import compiled_recipe
from sparring.store.store import choose_store


def ingest(
    packed: str, store: str, seed: int, overrides: str, run_id: str, *, run: Artifact, **more: Any
) -> None:
    begun = steps.ingest(packed, _store(packed, store), seed, overrides, run_id, **more)
    Path(run.path).write_text(json.dumps({"store": begun.store, "id": run_id}), encoding="utf-8")
    run.metadata |= {"line": begun.line.name, "store": begun.store, "first_generation": begun.first}


def collect(run: Artifact, offset: int, shard: int, shards: int, episodes: Artifact) -> None:
    steps.collect(*_where(run), offset, shard, episodes)


def train(run: Artifact, offset: int, checkpoint: Artifact, metrics: Artifact) -> None:
    steps.train(*_where(run), offset, checkpoint, metrics)


def evaluate(run: Artifact, offset: int, verdict: Artifact) -> None:
    steps.evaluate(*_where(run), offset, verdict)


def promote(run: Artifact, offset: int, head: Artifact, champion: Artifact) -> None:
    steps.promote(*_where(run), offset, head, champion)


def report(
    packed: str, store: str, *run: Any, state: str, detail: str, page: Artifact, summary: Artifact
) -> None:
    seed, overrides, run_id = run
    steps.report(packed, _store(packed, store), seed, overrides, run_id, page, summary)


def _store(packed: str, store: str) -> str:
    return choose_store(store, compiled_recipe(packed).store)


def _where(run: Artifact) -> tuple[str, str]:
    fields = json.loads(Path(run.path).read_text(encoding="utf-8"))
    return fields["store"], fields["id"]
