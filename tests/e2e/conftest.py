"""`make e2e`: real runs on a live cluster. Each case has a line of its own, and removes it."""

import json
import tempfile
import uuid
from pathlib import Path

import pytest

from sparring import load_recipe
from sparring.backends.installed import find_installed
from tests.e2e.cluster import Cluster, Receiver
from tests.e2e.trial import Trial
from tests.support.counter import write_project


def pytest_addoption(parser):
    add = parser.getgroup("e2e").addoption
    add("--namespace", help="where the Helm chart is installed")
    add("--profile", help="the cluster's profile; by default, the chart's")
    add("--store", help="a bucket prefix that the pods and this machine can both write")
    add("--host", help="Kubeflow's address, if it is not the profile's")
    add("--backend", choices=["kubeflow", "argo"], help="by default, the profile's")
    add("--change-cluster", action="store_true", help="also run cases that edit a node or a label")
    add("--record", type=Path, help="a folder for each case's Workflows and logs")


def pytest_configure(config):
    option = config.option
    if option.namespace and not option.profile:
        if not (installed := find_installed(option.namespace)):
            raise pytest.UsageError(f"Install k8s/chart in {option.namespace} first.")
        # The cases also give it to an earlier release, which reads only files.
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        option.profile = f"{folder.name}/profile.yaml"
        Path(option.profile).write_text(json.dumps(installed[0].plain()))
        option.store = option.store or f"{installed[1].rstrip('/')}-e2e"
    if not (option.profile and option.store):
        raise pytest.UsageError("Name the cluster: make e2e ARGS='--namespace NAME' HOST=URL")
    if "/proxy" in (settings_of(config).host or "") and settings_of(config).backend == "kubeflow":
        raise pytest.UsageError("The cases open Kubeflow's UI, so give its address as HOST.")
    config.addinivalue_line("markers", "kubeflow: deselected on plain Argo")
    config.addinivalue_line("markers", "changes(what): edits something shared, and restores it")


def pytest_collection_modifyitems(config, items):
    if settings_of(config).backend != "kubeflow":
        dropped = [item for item in items if item.get_closest_marker("kubeflow")]
        items[:] = [item for item in items if item not in dropped]
        config.hook.pytest_deselected(items=dropped)
    for item in items:
        if (mark := item.get_closest_marker("changes")) and not config.option.change_cluster:
            reason = f"changes {mark.args[0]} for a while; allow it with ARGS=--change-cluster"
            item.add_marker(pytest.mark.skip(reason))


def settings_of(config):
    given = {key: getattr(config.option, key) for key in ("host", "backend")}
    overrides = [f"cluster.{key}={value}" for key, value in given.items() if value]
    profile = f"cluster.profile={Path(config.option.profile).resolve()}"
    return load_recipe("meta-chain", [profile, *overrides]).cluster


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    return Cluster(settings_of(pytestconfig), pytestconfig.option.profile)


@pytest.fixture(scope="session")
def receiver(cluster):
    with Receiver.running(cluster) as receiver:
        yield receiver


@pytest.fixture
def counter(tmp_path):
    """A recipe that compiles nothing, for the cases in which the method plays no part."""
    return str(write_project(tmp_path / "project"))


@pytest.fixture
def trial(request, cluster, receiver):
    option = request.config.option
    trial = Trial(cluster, receiver, option.store, f"e2e-{uuid.uuid4().hex[:8]}")
    yield trial
    try:
        trial.describe(option.record and option.record / request.node.name)
    finally:
        trial.remove()
