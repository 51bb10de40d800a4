"""Uploads a recipe's pipeline, starts a run of it, and follows the run."""

import hashlib
import secrets
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from sparring.backends.findings import require_fit
from sparring.backends.kubeflow.client import ClusterError, Kubeflow, Resource
from sparring.backends.kubeflow.dag import compile_pipeline, pipeline_name
from sparring.errors import InputError
from sparring.recipe.schema import Recipe

_ENDED = ("SUCCEEDED", "FAILED", "SKIPPED", "CANCELED")
_LONGEST_POLL_SECONDS = 15
_LONGEST_OUTAGE_SECONDS = 600


@dataclass(frozen=True)
class Package:
    """A recipe that has been checked and compiled for a cluster."""

    recipe: Recipe
    store: str
    text: str

    @classmethod
    def of(cls, recipe: Recipe, store: str) -> "Package":
        require_fit(recipe, store)
        return cls(recipe, store, compile_pipeline(recipe, store))

    @property
    def version_name(self) -> str:
        digest = hashlib.sha256(self.text.encode()).hexdigest()
        return f"{pipeline_name(self.recipe)}-{digest[:12]}"


@dataclass(frozen=True)
class Submission:
    run_id: str
    url: str
    name: str
    version: str


def submit(kubeflow: Kubeflow, package: Package) -> Submission:
    # No two submissions share a name, so the name tells whether this one arrived.
    name = f"{package.recipe.name} {datetime.now(UTC):%Y-%m-%d %H:%M} {secrets.token_hex(3)}"
    request = publish(kubeflow, package) | {"display_name": name}
    runs = kubeflow.api.runs
    scope = kubeflow.scope() | {"experiment_id": request["experiment_id"]}
    find = partial(kubeflow.named, name, "runs", runs.run_service_list_runs, **scope)
    run = kubeflow.create(f"start the run '{name}'", runs.run_service_create_run, find, run=request)
    url = kubeflow.url(f"runs/details/{run['run_id']}")
    return Submission(run["run_id"], url, name, package.version_name)


def publish(kubeflow: Kubeflow, package: Package) -> Resource:
    """Makes the experiment and the version exist. Returns what runs and schedules both send."""
    recipe = package.recipe
    experiment = _experiment(kubeflow, recipe.cluster.experiment)
    version = _version(kubeflow, package, _pipeline(kubeflow, package)["pipeline_id"])
    account = recipe.cluster.service_account
    return {
        "experiment_id": experiment["experiment_id"],
        "pipeline_version_reference": {
            key: version[key] for key in ("pipeline_id", "pipeline_version_id")
        },
        "runtime_config": {
            "parameters": {"store": package.store, "seed": recipe.seed, "overrides": ""}
        },
        **({"service_account": account} if account else {}),
    }


def follow(kubeflow: Kubeflow, run_id: str, report: Callable[[str], None]) -> Resource:
    """Waits for the run's end, through restarts of the server or of a port-forward."""
    pause, heard, last = 0.25, time.monotonic(), None
    while True:
        try:
            run = kubeflow.call_once(
                "follow the run", kubeflow.api.runs.run_service_get_run, run_id=run_id
            )
        except ClusterError as error:
            if not error.passing or time.monotonic() - heard > _LONGEST_OUTAGE_SECONDS:
                fix = f"{error.fix} The run {run_id} was not stopped: do not submit it again."
                raise ClusterError(error.problem, fix, error.status) from error
            news = f"{error.problem} Still trying."
        else:
            heard = time.monotonic()
            if run.get("state") in _ENDED:
                return run
            news = f"The run is {run.get('state', 'pending').lower()}."
        if news != last:
            report(last := news)
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_POLL_SECONDS)


def failed_steps(run: Resource) -> list[str]:
    tasks = run.get("run_details", {}).get("task_details", [])
    names = (task.get("display_name") for task in tasks if task.get("state") == "FAILED")
    return list(dict.fromkeys(filter(None, names)))


def _experiment(kubeflow: Kubeflow, name: str) -> Resource:
    api, scope = kubeflow.api.experiments, kubeflow.scope()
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


def _pipeline(kubeflow: Kubeflow, package: Package) -> Resource:
    api, scope, name = kubeflow.api.pipelines, kubeflow.scope(), pipeline_name(package.recipe)
    find = partial(kubeflow.named, name, "pipelines", api.pipeline_service_list_pipelines, **scope)
    description = f"Trains the Sparring line {package.recipe.name}."
    return find() or kubeflow.create(
        f"create the pipeline {name}",
        api.pipeline_service_create_pipeline,
        find,
        pipeline={"name": name, "display_name": name, "description": description, **scope},
    )


def _version(kubeflow: Kubeflow, package: Package, pipeline_id: str) -> Resource:
    name = package.version_name
    versions = kubeflow.api.pipelines.pipeline_service_list_pipeline_versions
    find = partial(kubeflow.named, name, "pipeline_versions", versions, pipeline_id=pipeline_id)
    if version := find():
        return version
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        path.write_text(package.text, encoding="utf-8")
        return kubeflow.create(
            f"upload the pipeline version {name}",
            kubeflow.api.pipeline_uploads.upload_pipeline_version,
            find,
            uploadfile=str(path),
            name=name,
            display_name=name,
            pipelineid=pipeline_id,
        )
