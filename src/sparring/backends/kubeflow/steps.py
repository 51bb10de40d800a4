"""The steps with KFP's artifacts, each of which names manifests and sums them up.

All else is in the store. KFP's own classes are not imported.
"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from sparring.arena.results import Evaluation
from sparring.backends import pod
from sparring.backends.kubeflow.run_links import ancestry_markdown, origins_markdown
from sparring.common.errors import SparringError
from sparring.loop.graph import packed_offsets
from sparring.loop.run import Run
from sparring.loop.table import STAGES, Stage
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained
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


def __getattr__(function: str) -> Callable[..., None]:
    """What a stage's component calls, with the stage's parameters and then its outputs."""
    for stage in STAGES:
        if function == (stage.alias or stage.name):
            return partial(_step, stage)
    raise AttributeError(f"module {__name__!r} has no attribute {function!r}")


@_without_traceback()
def _step(stage: Stage, *arguments: Any) -> None:
    given = dict(zip([*stage.parameters, *stage.outputs], arguments, strict=True))
    outputs = {name: given.pop(name) for name in stage.outputs}
    given["store"] = choose_store(given["store"])
    run = pod.work(stage.name, **given) if stage.inputs else getattr(pod, stage.name)(**given)
    offset = given.get("offset", 0)
    if stage.per == "pack":  # KFP fixes a step's outputs, so they are its last generation's.
        offset = packed_offsets(run.recipe, offset)[-1]
    for name, artifact in outputs.items():
        _describe(artifact, name, run, run.first + offset, given.get("shard", 0))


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


def _describe(artifact: Artifact, output: str, run: Run, number: int, shard: int) -> None:
    """`number` is that of the step's generation or round."""
    line, store = run.line, run.line.store
    match output:
        case "data":
            counts = ("episodes", "steps", "skipped")
            _describe_data(artifact, f"{line.name} data", store.manifests(run.datasets), counts)
        case "origins":
            text = origins_markdown(line, store.manifests(run.datasets))
            Path(artifact.path).write_text(text, encoding="utf-8")
        case "head" | "champion":
            _describe_model(artifact, line, getattr(line.registry(), output))
        case "episodes":
            found = store.find(line.shard_id(number, shard))
            name = f"{line.name}@{number} episodes"
            name += f", shard {shard}" * (run.recipe.collect.shards > 1)
            _describe_data(artifact, name, [found] if found else [], ("episodes", "steps"))
        case "checkpoint":
            _describe_model(artifact, line, number)
        case "metrics":
            trained = line.manifest(number, "train").result(Trained)
            timers = {f"seconds_{name}": value for name, value in trained.timers.items()}
            _write(artifact, f"{line.name}@{number} training", trained.losses | timers)
        case "verdict":
            _describe_verdict(artifact, line, number)
        case "results":
            _write(artifact, f"{line.name} round {number}, shard {shard}", {})
        case "plan":
            newest = SweepRecords(store, line.name).newest()
            assert newest
            trials = [trial.model_dump() for trial in newest.trials]
            name = f"{line.name} round {newest.number}"
            _write(artifact, name, {"lines": len(trials)}, trials=trials)
        case _:
            _write(artifact, f"{line.name} {output}", {})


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
        "params_sha256": checkpoint.result(Trained).params_sha256,
        "manifest": line.store.objects.location(manifest_key(checkpoint.id)),
        "trained_in_run": checkpoint.run_id,
    }
    _write(artifact, reference, metadata)


def _describe_verdict(artifact: Artifact, line: Line, generation: int) -> None:
    found = line.manifest(generation, "evaluate").result(Evaluation)
    # ML Metadata takes flat strings and numbers, and no None.
    flat = {
        name: int(value) if isinstance(value, bool) else value
        for name, value in found.verdict
        if isinstance(value, int | float | str)
    }
    scores = {f"score_{name}": value for name, value in found.scores.items()}
    _write(artifact, f"{line.name}@{generation} verdict", flat | scores)
