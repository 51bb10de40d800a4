import json
import os
import sys
from dataclasses import dataclass
from functools import cache

import pytest

from sparring.backends import follow
from sparring.backends.kubeflow import backend, client
from sparring.cli import main
from sparring.recipe.loading import recipe_from_json
from tests.support.gcs import gcs_server
from tests.support.kubeflow import kubeflow_server

_compile = backend.compile_pipeline


@cache
def _compiled(recipe, store):
    return _compile(recipe_from_json(json.loads(recipe)), store)


@pytest.fixture(autouse=True)
def _quick_and_alone(monkeypatch):
    """No pauses, one compilation for each recipe, and none of this user's settings."""
    monkeypatch.setattr(client, "FIRST_PAUSE", 0)
    monkeypatch.setattr(follow, "POLL_SECONDS", 0)
    monkeypatch.setattr(
        backend,
        "compile_pipeline",
        lambda recipe, store: _compiled(recipe.model_dump_json(), store),
    )
    for name in list(os.environ):
        if name.startswith(("SPARRING_KFP_", "SPARRING_STORE", "KF_PIPELINES_", "AWS_ENDPOINT")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with kubeflow_server() as running:
        yield running


@pytest.fixture
def bucket(monkeypatch):
    with gcs_server() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


@dataclass
class Output:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, where KFP has been imported already."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["sparring", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = Output(*capsys.readouterr())
        assert stop.value.code == code, output
        return output

    return run


@pytest.fixture
def recipe():
    """Arguments that make `go-small` fit for a cluster. Nothing contacts the store."""
    return ["go-small", "generations=1", "cluster.image=images.test/cpu:1", "--store", "gs://b/s"]
