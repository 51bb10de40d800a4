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
from sparring.loop.packing import MOST_GENERATIONS
from sparring.loop.run import Run
from sparring.loop.table import STAGES, Stage
from sparring.store.generations import Row
from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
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
    number = run.first + given.get("offset", 0)
    for name, artifact in outputs.items():
        _describe(artifact, name, run, number, given.get("shard", 0))


@_without_traceback()
def packed(stage: str, given: dict[str, Any]) -> None:
    """What the component of a pod with several steps calls, with all its arguments by name."""
    first = {name: given[name] for name in ("recipe", "seed", "overrides") if name in given}
    store = choose_store(given["store"])
    run, step = pod.packed(stage, store, given["run_id"], given["offset"], **first)
    # A clone's overrides may have brought data, for which the pipeline has no artifact.
    outputs = {name: output for name, output in step.outputs.items() if name in given}
    for name, output in outputs.items():
        number = run.first + (output.offset or 0)
        if output.what == "generations" and not run.idle:
            own = [run.first + each for each in step.generations()[-MOST_GENERATIONS:]]
            _describe_generations(given[name], run.line, own)
        else:
            _describe(given[name], output.what, run, number, None)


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


def _describe(artifact: Artifact, output: str, run: Run, number: int, shard: int | None) -> None:
    """`number` is that of the step's generation or round. A `shard` of None stands for all."""
    line, store = run.line, run.line.store
    match output:
        case "data":
            counts = ("episodes", "steps", "skipped")
            _describe_data(artifact, f"{line.name} data", store.manifests(run.datasets), counts)
        case "origins":
            text = origins_markdown(line, store.manifests(run.datasets), run.first)
            Path(artifact.path).write_text(text, encoding="utf-8")
        case "head" | "champion":
            _describe_model(artifact, line, getattr(line.registry(), output))
        case _ if run.idle:
            _write(artifact, f"{line.name} has no new rows", {})
        case "episodes":
            shards, name = range(run.recipe.collect.shards), f"{line.name}@{number} episodes"
            if shard is not None and len(shards) > 1:
                shards, name = shards[shard : shard + 1], f"{name}, shard {shard}"
            found = filter(None, (store.find(line.shard_id(number, each)) for each in shards))
            _describe_data(artifact, name, list(found), ("episodes", "steps"))
        case "checkpoint":
            _describe_model(artifact, line, number)
        case "generation":
            _describe_model(artifact, line, number, _numbers(line, number))
        case "metrics":
            _write(artifact, f"{line.name}@{number} training", _training(line, number))
        case "verdict":
            _write(artifact, f"{line.name}@{number} verdict", _verdict(line, number))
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


def _describe_model(
    artifact: Artifact, line: Line, generation: int, more: dict[str, Any] | None = None
) -> None:
    checkpoint, reference = line.manifest(generation, "train"), f"{line.name}@{generation}"
    metadata = {
        "reference": reference,
        "params_sha256": checkpoint.result(Trained).params_sha256,
        "manifest": line.store.objects.location(manifest_key(checkpoint.id)),
        "trained_in_run": checkpoint.run_id,
    }
    with line.store.skip_damaged():
        plan = line.manifest(generation, "plan").result(Plan)
        for role, source in (("parent", plan.parent), ("collector", plan.collector)):
            if made := source and line.store.find(source):
                metadata[role] = f"{made.line}@{made.generation}"
                metadata[f"{role}_trained_in_run"] = made.run_id
    _write(artifact, reference, metadata | (more or {}))


def _describe_generations(artifact: Artifact, line: Line, generations: Sequence[int]) -> None:
    """The last one's numbers have plain names, so that the UI can compare them between runs."""
    *earlier, last = generations
    numbers = _numbers(line, last)
    for each in earlier:
        numbers |= {f"@{each} {name}": value for name, value in _numbers(line, each).items()}
    _write(artifact, f"{line.name}@{generations[0]} to @{last} metrics", numbers)


def _numbers(line: Line, generation: int) -> dict[str, Any]:
    promoted = line.manifest(generation, "promote").result(Row).promoted
    return _training(line, generation) | _verdict(line, generation) | {"promoted": int(promoted)}


def _training(line: Line, generation: int) -> dict[str, Any]:
    trained = line.manifest(generation, "train").result(Trained)
    return trained.losses | {f"seconds_{name}": value for name, value in trained.timers.items()}


def _verdict(line: Line, generation: int) -> dict[str, Any]:
    found = line.manifest(generation, "evaluate").result(Evaluation)
    # ML Metadata takes flat strings and numbers, and no None.
    flat = {
        name: int(value) if isinstance(value, bool) else value
        for name, value in found.verdict
        if isinstance(value, int | float | str)
    }
    return flat | {f"score_{name}": value for name, value in found.scores.items()}
