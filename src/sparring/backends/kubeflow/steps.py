"""The stages as steps of the pipeline: small artifacts in and out, all else in the store.

Each artifact names manifests and sums them up. KFP's own classes are not imported.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from sparring.backends.kubeflow.run_links import origins_markdown
from sparring.errors import InputError
from sparring.loop import parameters
from sparring.loop.generation import Generation, open_generation
from sparring.loop.run import Run, provenance
from sparring.loop.supervision import end_with_the_run, supervised
from sparring.recipe.batch_checks import require_batch_fits_cluster
from sparring.recipe.schema import Recipe
from sparring.reporting import events
from sparring.store.line import Line
from sparring.store.outcomes import record_failure
from sparring.store.records.manifests import Manifest
from sparring.store.store import Store, choose_store, manifest_key


class Artifact(Protocol):
    metadata: dict[str, Any]

    @property
    def path(self) -> str: ...


def ingest(
    packed: str,
    store: str,
    seed: int,
    overrides: str,
    run_id: str,
    *,
    run: Artifact,
    data: Artifact,
    head: Artifact,
    champion: Artifact,
    origins: Artifact,
) -> None:
    from sparring.loop.stages.ingest import begin, on_cluster, require_run_id

    def record(step: str, cause: str) -> None:
        require_run_id(run_id)
        line, recipe = _line_of(packed, store, seed, overrides)
        record_failure(line, provenance(recipe, run_id), step, cause)

    end_with_the_run()
    with supervised("ingest", record=record):
        recipe = parameters.unpack(packed, seed, overrides)
        if on_cluster():  # A cloned run's overrides have not been through the compiler.
            require_batch_fits_cluster(recipe)
        begun = begin(recipe, choose_store(store, recipe.store), run_id)
        Path(run.path).write_text(begun.dumps(), encoding="utf-8")
        run.metadata |= {"line": recipe.name, "store": begun.store, "first_generation": begun.first}
        datasets = begun.line.store.manifests(begun.datasets)
        totals = _describe_data(data, datasets, ("episodes", "steps", "skipped"))
        _describe_line(begun.line, head, champion)
        Path(origins.path).write_text(origins_markdown(begun.line, datasets), encoding="utf-8")
        skipped = [entry for dataset in datasets for entry in dataset.summary["first_skipped"]]
        events.emit("begun", run_id=run_id, first=begun.first, data=totals, skipped=skipped[:5])


def collect(run: Artifact, offset: int, shard: int, shards: int, episodes: Artifact) -> None:
    from sparring.loop.stages.collect import collect

    with _step("collect" if shards == 1 else f"collect {shard}", run, offset) as (_, work):
        _describe_data(episodes, collect(work, shard, shards), ("episodes", "steps"))


def train(run: Artifact, offset: int, checkpoint: Artifact, metrics: Artifact) -> None:
    with _step("train", run, offset) as (begun, work):
        from sparring.loop.stages.train import train

        manifest = train(work, begun)
        _describe_model(checkpoint, work.line, manifest)
        timers = {f"seconds_{name}": value for name, value in manifest.summary["timers"].items()}
        _write(metrics, manifest.summary["losses"] | timers)


def evaluate(run: Artifact, offset: int, verdict: Artifact) -> None:
    with _step("evaluate", run, offset) as (_, work):
        from sparring.loop.stages.evaluate import evaluate

        summary = evaluate(work).summary
        # ML Metadata takes flat strings and numbers, and no None.
        flat = {
            name: int(value) if isinstance(value, bool) else value
            for name, value in summary["verdict"].items()
            if isinstance(value, int | float | str)
        }
        _write(verdict, flat | {f"score_{name}": v for name, v in summary["scores"].items()})


def promote(run: Artifact, offset: int, head: Artifact, champion: Artifact) -> None:
    from sparring.loop.stages.promote import promote, publish

    with _step("promote", run, offset) as (_, work):
        row = promote(work).summary
        publish(work, row)
        _describe_line(work.line, head, champion)
        if work.number == 1:
            events.emit("row", row=work.line.manifest(0, "promote").summary)
        events.emit("row", row=row)


def report(
    packed: str,
    store: str,
    seed: int,
    overrides: str,
    run_id: str,
    *,
    state: str,
    detail: str,
    page: Artifact,
    summary: Artifact,
) -> None:
    from sparring.loop.stages.ingest import require_run_id
    from sparring.loop.stages.report import finish

    with supervised("report"):
        require_run_id(run_id)
        line, recipe = _line_of(packed, store, seed, overrides)
        finished = finish(line, recipe, run_id, state, detail)
        Path(page.path).write_text(finished.html, encoding="utf-8")
        Path(summary.path).write_text(finished.markdown, encoding="utf-8")


@contextmanager
def _step(name: str, artifact: Artifact, offset: int) -> Iterator[tuple[Run, Generation]]:
    end_with_the_run()
    run = Run.loads(Path(artifact.path).read_text(encoding="utf-8"))
    record = partial(record_failure, run.line, provenance(run.recipe, run.id))
    with supervised(name, run.first + offset, record):
        yield run, open_generation(run, offset)


def _line_of(packed: str, store: str, seed: int, overrides: str) -> tuple[Line, Recipe]:
    try:
        recipe = parameters.unpack(packed, seed, overrides)
    except InputError:
        # The first step has failed for the same reason, and that failure belongs to a line too.
        recipe = parameters.compiled_recipe(packed)
    return Line(Store.open(choose_store(store, recipe.store)), recipe.name), recipe


def _write(artifact: Artifact, metadata: dict[str, Any], **more: Any) -> None:
    artifact.metadata |= metadata
    Path(artifact.path).write_text(json.dumps(metadata | more, indent=2), encoding="utf-8")


def _describe_data(
    artifact: Artifact, manifests: Sequence[Manifest], counts: Sequence[str]
) -> dict[str, int]:
    totals = {name: sum(manifest.summary[name] for manifest in manifests) for name in counts}
    _write(artifact, totals, manifests=[manifest.id for manifest in manifests])
    return totals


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
