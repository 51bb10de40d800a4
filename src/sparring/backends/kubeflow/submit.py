"""Uploads a recipe's pipeline, starts a run of it, and finds its runs again."""

import hashlib
import re
import secrets
import tempfile
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from sparring.backends.base import Submission
from sparring.backends.kubeflow.client import Kubeflow, Resource, by_name
from sparring.backends.kubeflow.dag import compile_pipeline, pipeline_name
from sparring.common.errors import InputError
from sparring.recipe.schema import Recipe
from sparring.reporting.events import warn

_RECENT = 100


def submit(kubeflow: Kubeflow, recipe: Recipe, store: str, compiled: str) -> Submission:
    # No two submissions share a name, so the name tells whether this one arrived.
    name = f"{recipe.name} {datetime.now(UTC):%Y-%m-%d %H:%M} {secrets.token_hex(3)}"
    request, version = publish(kubeflow, recipe, store, compiled)
    runs = kubeflow.runs
    scope = kubeflow.scope() | {"experiment_id": request["experiment_id"]}
    find = partial(kubeflow.named, name, "runs", runs.run_service_list_runs, **scope)
    request |= {"display_name": name}
    run = kubeflow.create(f"start the run '{name}'", runs.run_service_create_run, find, run=request)
    return Submission(run["run_id"], kubeflow.url(f"runs/details/{run['run_id']}"), name, version)


def recent_runs(kubeflow: Kubeflow, line: str) -> list[Resource]:
    """The runs of the line's pipeline, newest first. The API can find them only by their names."""
    name = re.sub("[^a-z0-9]+", "-", f"sparring-{line}".lower()).strip("-")
    pipelines, scope = kubeflow.pipelines.pipeline_service_list_pipelines, kubeflow.scope()
    if not (pipeline := kubeflow.named(name, "pipelines", pipelines, **scope)):
        return []
    # Kubeflow names a schedule's runs after as much of its name as suits Kubernetes.
    scheduled = re.sub("[^a-z0-9-]", "", f"sparring-{line}".lower())[:25]
    found = {}
    for part in (f"{line} ", scheduled):
        which = {"filter": by_name("IS_SUBSTRING", part), "sort_by": "created_at desc", **scope}
        listed = kubeflow.every("runs", kubeflow.runs.run_service_list_runs, **which)
        for run in islice(listed, _RECENT):
            own = run.get("pipeline_version_reference", {}).get("pipeline_id")
            if own == pipeline["pipeline_id"]:
                found[run["run_id"]] = run
    return sorted(found.values(), key=lambda run: run["created_at"], reverse=True)


def publish(kubeflow: Kubeflow, recipe: Recipe, store: str, compiled: str) -> tuple[Resource, str]:
    """Makes the experiment and the version exist.

    Returns what runs and schedules both send, and the version's name.
    """
    kubeflow.require_support(recipe.cluster)
    if recipe.cluster.run_timeout_seconds and kubeflow.is_before(2, 17):
        warn(f"Kubeflow Pipelines {kubeflow.release} cannot apply cluster.run_timeout_seconds.")
        cluster = recipe.cluster.model_copy(update={"run_timeout_seconds": None})
        compiled = compile_pipeline(recipe.model_copy(update={"cluster": cluster}), store)
    experiment = _experiment(kubeflow, recipe.cluster.experiment)
    name = f"{pipeline_name(recipe)}-{hashlib.sha256(compiled.encode()).hexdigest()[:12]}"
    version = _version(kubeflow, name, compiled, _pipeline(kubeflow, recipe)["pipeline_id"])
    account = recipe.cluster.service_account
    return {
        "experiment_id": experiment["experiment_id"],
        "pipeline_version_reference": {
            key: version[key] for key in ("pipeline_id", "pipeline_version_id")
        },
        "runtime_config": {"parameters": {"store": store, "seed": recipe.seed, "overrides": ""}},
        **({"service_account": account} if account else {}),
    }, name


def _experiment(kubeflow: Kubeflow, name: str) -> Resource:
    api, scope = kubeflow.experiments, kubeflow.scope()
    find = partial(
        kubeflow.named, name, "experiments", api.experiment_service_list_experiments, **scope
    )
    experiment = find() or kubeflow.create(
        f"create the experiment '{name}'",
        api.experiment_service_create_experiment,
        find,
        experiment={"display_name": name, **scope},
    )
    if experiment.get("storage_state") == "ARCHIVED":
        raise InputError(
            f"The experiment '{name}' is archived. Restore it in the UI, or set cluster.experiment."
        )
    return experiment


def _pipeline(kubeflow: Kubeflow, recipe: Recipe) -> Resource:
    api, scope, name = kubeflow.pipelines, kubeflow.scope(), pipeline_name(recipe)
    find = partial(kubeflow.named, name, "pipelines", api.pipeline_service_list_pipelines, **scope)
    description = f"Trains the Sparring line {recipe.name}."
    return find() or kubeflow.create(
        f"create the pipeline {name}",
        api.pipeline_service_create_pipeline,
        find,
        pipeline={"name": name, "display_name": name, "description": description, **scope},
    )


def _version(kubeflow: Kubeflow, name: str, compiled: str, pipeline_id: str) -> Resource:
    versions = kubeflow.pipelines.pipeline_service_list_pipeline_versions
    find = partial(kubeflow.named, name, "pipeline_versions", versions, pipeline_id=pipeline_id)
    if version := find():
        return version
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        path.write_text(compiled, encoding="utf-8")
        return kubeflow.create(
            f"upload the pipeline version {name}",
            kubeflow.uploads.upload_pipeline_version,
            find,
            uploadfile=str(path),
            name=name,
            display_name=name,
            pipelineid=pipeline_id,
        )
