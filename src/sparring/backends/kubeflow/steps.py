"""The steps with KFP's artifacts, each of which names manifests and sums them up.

All else is in the store. KFP's own classes are not imported.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from sparring.backends import pod
from sparring.backends.kubeflow.run_links import ancestry_markdown, origins_markdown
from sparring.common.errors import SparringError
from sparring.loop.graph import packed_offsets
from sparring.loop.run import Run
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store, choose_store, manifest_key
from sparring.store.sweeps import SweepRecords


class Artifact(Protocol):
    metadata: dict[str, Any]

    @property
    def path(self) -> str: ...


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except SparringError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        sys.exit(error.exit_code)


@_without_traceback()
def ingest(
    packed: str,
    store: str,
    seed: int,
    overrides: str,
    run_id: str,
    data: Artifact,
    head: Artifact,
    champion: Artifact,
    origins: Artifact,
) -> Run:
    run = pod.ingest(packed, choose_store(store), seed, overrides, run_id)
    datasets = run.line.store.manifests(run.datasets)
    _describe_data(data, f"{run.line.name} data", datasets, ("episodes", "steps", "skipped"))
    _describe_line(run.line, head, champion)
    Path(origins.path).write_text(origins_markdown(run.line, datasets), encoding="utf-8")
    return run


@_without_traceback()
def watch(packed: str, store: str, seed: int, overrides: str, run_id: str) -> None:
    pod.watch(packed, choose_store(store), seed, overrides, run_id)


@_without_traceback()
def collect(store: str, run_id: str, offset: int, shard: int, episodes: Artifact) -> None:
    run = pod.work("collect", choose_store(store), run_id, offset, shard)
    found = run.line.find(run.first + offset, f"collect-{shard:04d}")
    name = f"{run.line.name}@{run.first + offset} episodes"
    name += f", shard {shard}" * (run.recipe.collect.shards > 1)
    _describe_data(episodes, name, [found] if found else [], ("episodes", "steps"))


@_without_traceback()
def train(store: str, run_id: str, offset: int, checkpoint: Artifact, metrics: Artifact) -> None:
    run = pod.work("train", choose_store(store), run_id, offset)
    _describe_model(checkpoint, run.line, run.first + offset)
    _describe_training(metrics, run.line, run.first + offset)


@_without_traceback()
def evaluate(store: str, run_id: str, offset: int, verdict: Artifact) -> None:
    run = pod.work("evaluate", choose_store(store), run_id, offset)
    _describe_verdict(verdict, run.line, run.first + offset)


@_without_traceback()
def promote(store: str, run_id: str, offset: int, head: Artifact, champion: Artifact) -> None:
    _describe_line(pod.work("promote", choose_store(store), run_id, offset).line, head, champion)


@_without_traceback()
def generations(
    store: str,
    run_id: str,
    offset: int,
    metrics: Artifact,
    verdict: Artifact,
    head: Artifact,
    champion: Artifact,
) -> None:
    """KFP fixes a step's outputs when it compiles, so they are those of its last generation."""
    run = pod.work("generations", choose_store(store), run_id, offset)
    last = run.first + packed_offsets(run.recipe, offset)[-1]
    _describe_training(metrics, run.line, last)
    _describe_verdict(verdict, run.line, last)
    _describe_line(run.line, head, champion)


@_without_traceback()
def begin_sweep(
    packed: str, store: str, seed: int, overrides: str, run_id: str, plan: Artifact
) -> None:
    _describe_round(plan, pod.ingest(packed, choose_store(store), seed, overrides, run_id))


@_without_traceback()
def trials(store: str, run_id: str, offset: int, shard: int, results: Artifact) -> None:
    run = pod.work("trials", choose_store(store), run_id, offset, shard)
    _write(results, f"{run.recipe.name} round {run.first + offset}, shard {shard}", {})


@_without_traceback()
def select(store: str, run_id: str, offset: int, plan: Artifact) -> None:
    _describe_round(plan, pod.work("select", choose_store(store), run_id, offset))


@_without_traceback()
def report(
    packed: str,
    store: str,
    seed: int,
    overrides: str,
    run_id: str,
    page: Artifact,
    summary: Artifact,
) -> None:
    finished = pod.report(packed, choose_store(store), seed, overrides, run_id)
    Path(page.path).write_text(finished.html, encoding="utf-8")
    text, line = finished.markdown, Line(Store.open(choose_store(store)), finished.news["line"])
    if (champion := finished.news.get("champion")) is not None:
        text += f"\n{ancestry_markdown(line, champion)}"
    Path(summary.path).write_text(text, encoding="utf-8")


def _write(artifact: Artifact, name: str, metadata: dict[str, Any], **more: Any) -> None:
    artifact.metadata |= metadata | {"display_name": name}
    Path(artifact.path).write_text(json.dumps(metadata | more, indent=2), encoding="utf-8")


def _describe_data(
    artifact: Artifact, name: str, manifests: Sequence[Manifest], counts: Sequence[str]
) -> None:
    totals = {key: sum(manifest.summary[key] for manifest in manifests) for key in counts}
    _write(artifact, name, totals, manifests=[manifest.id for manifest in manifests])


def _describe_model(artifact: Artifact, line: Line, generation: int) -> None:
    checkpoint, reference = line.manifest(generation, "train"), f"{line.name}@{generation}"
    metadata = {
        "reference": reference,
        "params_sha256": checkpoint.summary["params_sha256"],
        "manifest": line.store.objects.location(manifest_key(checkpoint.id)),
        "trained_in_run": checkpoint.run_id,
    }
    _write(artifact, reference, metadata)


def _describe_training(artifact: Artifact, line: Line, generation: int) -> None:
    summary = line.manifest(generation, "train").summary
    timers = {f"seconds_{name}": value for name, value in summary["timers"].items()}
    _write(artifact, f"{line.name}@{generation} training", summary["losses"] | timers)


def _describe_verdict(artifact: Artifact, line: Line, generation: int) -> None:
    summary = line.manifest(generation, "evaluate").summary
    # ML Metadata takes flat strings and numbers, and no None.
    flat = {
        name: int(value) if isinstance(value, bool) else value
        for name, value in summary["verdict"].items()
        if isinstance(value, int | float | str)
    }
    scores = {f"score_{name}": value for name, value in summary["scores"].items()}
    _write(artifact, f"{line.name}@{generation} verdict", flat | scores)


def _describe_round(artifact: Artifact, run: Run) -> None:
    newest = SweepRecords(run.line.store, run.recipe.name).newest()
    assert newest
    trials = [trial.model_dump() for trial in newest.trials]
    _write(
        artifact, f"{run.recipe.name} round {newest.number}", {"lines": len(trials)}, trials=trials
    )


def _describe_line(line: Line, head: Artifact, champion: Artifact) -> None:
    registry = line.registry()
    _describe_model(head, line, registry.head)
    _describe_model(champion, line, registry.champion)
