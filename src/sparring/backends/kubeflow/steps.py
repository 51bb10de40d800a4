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
from sparring.backends.kubeflow.run_links import origins_markdown
from sparring.errors import SparringError
from sparring.loop.run import Run
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.store import choose_store, manifest_key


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
    _describe_data(data, datasets, ("episodes", "steps", "skipped"))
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
    _describe_data(episodes, [found] if found else [], ("episodes", "steps"))


@_without_traceback()
def train(store: str, run_id: str, offset: int, checkpoint: Artifact, metrics: Artifact) -> None:
    run = pod.work("train", choose_store(store), run_id, offset)
    manifest = run.line.manifest(run.first + offset, "train")
    _describe_model(checkpoint, run.line, manifest)
    timers = {f"seconds_{name}": value for name, value in manifest.summary["timers"].items()}
    _write(metrics, manifest.summary["losses"] | timers)


@_without_traceback()
def evaluate(store: str, run_id: str, offset: int, verdict: Artifact) -> None:
    run = pod.work("evaluate", choose_store(store), run_id, offset)
    summary = run.line.manifest(run.first + offset, "evaluate").summary
    # ML Metadata takes flat strings and numbers, and no None.
    flat = {
        name: int(value) if isinstance(value, bool) else value
        for name, value in summary["verdict"].items()
        if isinstance(value, int | float | str)
    }
    _write(verdict, flat | {f"score_{name}": v for name, v in summary["scores"].items()})


@_without_traceback()
def promote(store: str, run_id: str, offset: int, head: Artifact, champion: Artifact) -> None:
    _describe_line(pod.work("promote", choose_store(store), run_id, offset).line, head, champion)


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
    Path(summary.path).write_text(finished.markdown, encoding="utf-8")


def _write(artifact: Artifact, metadata: dict[str, Any], **more: Any) -> None:
    artifact.metadata |= metadata
    Path(artifact.path).write_text(json.dumps(metadata | more, indent=2), encoding="utf-8")


def _describe_data(
    artifact: Artifact, manifests: Sequence[Manifest], counts: Sequence[str]
) -> None:
    totals = {name: sum(manifest.summary[name] for manifest in manifests) for name in counts}
    _write(artifact, totals, manifests=[manifest.id for manifest in manifests])


def _describe_model(artifact: Artifact, line: Line, checkpoint: Manifest) -> None:
    metadata = {
        "reference": f"{line.name}@{checkpoint.generation}",
        "params_sha256": checkpoint.summary["params_sha256"],
        "manifest": line.store.objects.location(manifest_key(checkpoint.id)),
        "trained_in_run": checkpoint.run_id,
    }
    _write(artifact, metadata)


def _describe_line(line: Line, head: Artifact, champion: Artifact) -> None:
    registry = line.registry()
    _describe_model(head, line, line.manifest(registry.head, "train"))
    _describe_model(champion, line, line.manifest(registry.champion, "train"))
