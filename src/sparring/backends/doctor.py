"""Tries what a run will need, from this machine, and names the fix for what is wrong."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sparring.backends import findings
from sparring.backends.findings import Finding
from sparring.backends.kubeflow.client import HOST_VARIABLE, ClusterError, Kubeflow, choose_host
from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.data.sources import check_source
from sparring.errors import InputError, SparringError
from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import Recipe
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import is_bucket, open_objects

_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")


def examine(
    recipe: Recipe | None, cluster: Cluster, store: str, host: str | None
) -> Iterator[Finding]:
    """Without a host, what would only stop a cluster's run is a warning."""
    yield _elsewhere("store", store, cluster) or _store(store)
    for source in recipe.data.sources if recipe else []:
        yield _elsewhere("data", source, cluster) or _source(source)
    has_host = bool(host or os.environ.get(HOST_VARIABLE) or cluster.host)
    for finding in _settings(recipe, cluster, store):
        tolerable = finding.status == "failed" and not has_host
        yield replace(finding, status="warning") if tolerable else finding
    if has_host:
        yield from _server(choose_host(host, cluster), cluster)
    else:
        fix = f"To check a cluster too, give --host, ${HOST_VARIABLE} or cluster.host."
        yield Finding("host", "warning", "No Kubeflow host is set.", fix)


def _elsewhere(check: str, uri: str, cluster: Cluster) -> Finding | None:
    """Keeps a bucket on the cluster's own S3 server from being looked for at Amazon."""
    endpoint = next(filter(None, map(cluster.env.get, _S3_ENDPOINTS)), None)
    if not (endpoint and uri.startswith("s3://")) or any(map(os.environ.get, _S3_ENDPOINTS)):
        return None
    return Finding(
        check,
        "warning",
        f"{uri} was not checked: pods reach it at {endpoint}, and this machine has no endpoint.",
        "Forward that service's port, and set AWS_ENDPOINT_URL and its keys here.",
    )


def _store(uri: str) -> Finding:
    try:
        objects = open_objects(uri)
        if is_bucket(uri):
            require_conditional_writes(objects)
        else:
            # Tried beside the folder if there is none yet, so that asking creates no store.
            path = Path(objects.uri)
            nearest = next(folder for folder in (path, *path.parents) if folder.exists())
            with tempfile.TemporaryDirectory(dir=nearest, prefix=".doctor-") as scratch:
                require_conditional_writes(open_objects(scratch))
    except OSError as error:
        detail = f"{uri} cannot be written: {error.strerror}."
        return Finding("store", "failed", detail, "Give --store a folder that you may write to.")
    except SparringError as error:
        return Finding("store", "failed", str(error), "Mend that, or give another --store.")
    return Finding("store", "ok", f"{objects.uri} can be written and honours write conditions.")


def _source(source: str) -> Finding:
    try:
        check_source(source)
    except SparringError as error:
        return Finding("data", "failed", str(error), "Mend that, or change data.sources.")
    return Finding("data", "ok", f"{source} is there.")


def _settings(recipe: Recipe | None, cluster: Cluster, store: str) -> Iterator[Finding]:
    yield from findings.reach(recipe, store)
    yield from findings.images(cluster, recipe)
    if recipe is None:
        return
    yield from findings.macros(recipe, store)
    yield from _secrets(recipe)
    try:
        size = len(compile_pipeline(recipe, store).encode())
    except InputError as error:
        yield Finding("pipeline", "failed", str(error), "Change the recipe as that says.")
    else:
        yield Finding("pipeline", "ok", f"{recipe.name} compiles to {size / 1000:.0f} kB.")


def _secrets(recipe: Recipe) -> Iterator[Finding]:
    """A variable that is set on this machine does not reach the pods."""
    needed = {
        "notify.url_env": recipe.notify.url_env,
        "wandb.mode=online": "WANDB_API_KEY" if recipe.wandb.mode == "online" else None,
    }
    for setting, name in needed.items():
        if name and name not in recipe.cluster.secrets and name not in recipe.cluster.env:
            yield Finding(
                "secrets",
                "warning",
                f"{setting} needs ${name}, which the pods do not get.",
                f"Put it in a Secret and set cluster.secrets.{name} to {{name: SECRET, key: KEY}}.",
            )


def _server(host: str, cluster: Cluster) -> Iterator[Finding]:
    try:
        kubeflow = Kubeflow(host, cluster)
    except ClusterError as error:
        yield _failure("host", error)
        return
    except InputError as error:
        yield Finding("auth", "failed", str(error), "Mend that variable.")
        return
    mode = "multi-user" if kubeflow.multi_user else "single-user"
    yield Finding("host", "ok", f"{host} answers as a {mode} Kubeflow Pipelines.")
    if kubeflow.multi_user and not kubeflow.namespace:
        fix = "Set cluster.namespace to your Kubeflow profile's."
        yield Finding("namespace", "failed", "The server needs a namespace.", fix)
        return
    experiments = kubeflow.api.experiments.experiment_service_list_experiments
    try:
        kubeflow.call("list experiments", experiments, page_size=1, **kubeflow.scope())
    except ClusterError as error:
        yield _failure("namespace" if error.status == 403 else "host", error)
        return
    yield _signed_in(kubeflow)
    if kubeflow.multi_user:
        yield Finding("namespace", "ok", f"You may list experiments in {kubeflow.namespace}.")
    else:
        yield Finding("namespace", "ok", "Runs go to the server's own namespace.")


def _failure(check: str, error: ClusterError) -> Finding:
    signing_in = error.status in (302, 401) or (error.status == 403 and check == "host")
    return Finding("auth" if signing_in else check, "failed", error.problem, error.fix)


def _signed_in(kubeflow: Kubeflow) -> Finding:
    source, address = kubeflow.credentials.source, urlsplit(kubeflow.host)
    if source is None:
        return Finding("auth", "ok", "The server asks for no credentials.")
    nearby = address.hostname in ("localhost", "127.0.0.1", "::1") or ".svc" in address.netloc
    if address.scheme == "http" and not nearby:
        detail = f"The credentials in {source} travel unencrypted."
        return Finding("auth", "warning", detail, "Use an https:// address, or a port-forward.")
    return Finding("auth", "ok", f"The server accepts the credentials in {source}.")
