"""Tries what a run will need, from this machine, and names the fix for what is wrong."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparring.backends import findings
from sparring.backends.base import backend_of
from sparring.backends.findings import Finding
from sparring.backends.presence import examine_controller
from sparring.backends.schedules import examine_schedules
from sparring.common.errors import InputError, SparringError
from sparring.data.sources import check_source
from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import Recipe
from sparring.store.objects.conditions import require_conditional_writes
from sparring.store.objects.uris import is_bucket, open_objects


def examine(
    recipe: Recipe | None, cluster: Cluster, store: str, host: str | None
) -> Iterator[Finding]:
    """Without a host, what would only stop a cluster's run is a warning."""
    yield _elsewhere("store", store, cluster) or _store(store)
    for source in recipe.all_sources if recipe else []:
        yield _elsewhere("data", source, cluster) or _source(source)
    found = list(backend_of(cluster).examine(cluster, host))
    no_cluster = (found[0].check, found[0].status) == ("host", "warning")
    for finding in _settings(recipe, cluster, store):
        tolerable = finding.status == "failed" and no_cluster
        yield replace(finding, status="warning") if tolerable else finding
    yield from found
    reached = ("host", "auth", "namespace")
    if not (no_cluster or any(f.check in reached and f.status == "failed" for f in found)):
        yield from _nights(cluster, host)


def _nights(cluster: Cluster, host: str | None) -> Iterator[Finding]:
    try:
        backend = backend_of(cluster)(cluster, host)
        yield examine_controller(backend.namespace)
        yield from examine_schedules(backend)
    except SparringError as error:
        yield Finding("schedule", "warning", f"Schedules were not checked. {error}", "Mend that.")


def _elsewhere(check: str, uri: str, cluster: Cluster) -> Finding | None:
    if not (endpoint := findings.private_endpoint(uri, cluster)):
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
        return Finding("data", "failed", str(error), "Mend that, or name another source.")
    return Finding("data", "ok", f"{source} is there.")


def _settings(recipe: Recipe | None, cluster: Cluster, store: str) -> Iterator[Finding]:
    yield from findings.reach(recipe, store)
    yield from findings.images(cluster, recipe)
    if recipe is None:
        return
    yield from findings.macros(recipe, store)
    yield from _secrets(recipe)
    try:
        size = len(backend_of(cluster).compile(recipe, store).encode())
    except InputError as error:
        yield Finding("pipeline", "failed", str(error), "Change the recipe as that says.")
    else:
        yield Finding("pipeline", "ok", f"{recipe.name} compiles to {size / 1000:.0f} kB.")


def _secrets(recipe: Recipe) -> Iterator[Finding]:
    """A variable that is set on this machine does not reach the pods."""
    needed = {
        "notify.url_env": recipe.notify.url_env,
        **{f"notify.headers_env.{key}": name for key, name in recipe.notify.headers_env.items()},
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
