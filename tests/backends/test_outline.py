"""What is read back from a Workflow without the method's code."""

import base64
import json
import sys
from datetime import UTC, datetime
from functools import reduce
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from sparring.backends.argo.manifests import build_workflow
from sparring.backends.controller import errands, workers
from sparring.backends.outline import ClusterRun, Outline
from sparring.common.errors import InputError
from sparring.loop.graph import Graph
from sparring.loop.outcome import OrchestratorReport, last_run
from sparring.loop.parameters import pack
from sparring.recipe.loading import builtin_recipes, load_recipe
from sparring.reporting import webhook
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.counter import write_project


def run_of(recipe, store="gs://b/s", **fields):
    return ClusterRun.of(build_workflow(recipe, store) | {"metadata": {"name": "one"}} | fields)


@pytest.mark.parametrize("name", builtin_recipes())
def test_an_outline_lays_a_run_out_as_its_recipe_does(name):
    recipe = load_recipe(name)
    assert Graph.of(Outline.within(pack(recipe))) == Graph.of(recipe)
    assert Outline.within(pack(recipe)).cluster == recipe.cluster


def test_a_method_with_a_train_section_of_its_own_has_an_outline(tmp_path):
    recipe = load_recipe(write_project(tmp_path))
    assert Graph.of(Outline.within(pack(recipe))) == Graph.of(recipe)


def test_the_store_and_a_clones_line_are_read_as_the_pod_gets_them():
    store = "gs://b/{{a}} $(HOME) $$"
    run = run_of(load_recipe("go-small"), store)
    assert run.trains("go-small", f"{store}/")
    run.resource["spec"]["arguments"]["parameters"][2]["value"] = "description='name=no' name=copy"
    assert ClusterRun.of(run.resource).trains("copy", store)


def test_nodes_that_cannot_be_read_are_none():
    zstd = base64.b64encode(b"\x28\xb5\x2f\xfd....").decode()
    status = {"phase": "Failed", "message": "child failed", "compressedNodes": zstd}
    workflow = run_of(load_recipe("go-small"), status=status).workflow()
    assert [each.cause for each in workflow.report().failures] == ["child failed"]


def test_a_run_that_was_ended_while_it_awaited_its_turn_is_no_success():
    waiting = {"phase": "Pending", "message": "Waiting for argo/Mutex/a lock. Lock status: 0/1"}
    run = run_of(load_recipe("go-small"), status=waiting)
    assert "still under way" in run.workflow().doing()
    run.resource["spec"]["shutdown"], run.resource["status"] = "Terminate", {"phase": "Succeeded"}
    assert (run.workflow().phase, run.workflow().report().cancelled) == ("Failed", True)


def test_a_run_is_closed_without_its_method(tmp_path):
    packed = json.loads(pack(load_recipe("go-small")))
    packed["recipe"] |= {"method": "theirs:Method", "code": "sha256:" + "0" * 64}
    packed["recipe"]["cluster"]["of_a_later_release"] = 1
    seen = {"failures": [{"step": "ingest", "cause": "no image."}]}
    errands._perform({"packed": packed, "store": str(tmp_path), "run_id": "one", "seen": seen})
    assert last_run(Line(Store.open(str(tmp_path)), "go-small"))["cause"] == "ingest: no image."
    assert "theirs" not in sys.modules


def foreign_run(store, changes):
    """A run whose image is lost, with values that only another release or a plug-in would take."""
    hook = ["notify.url_env=HOOK", "cluster.secrets.HOOK={name: hook, key: url}"]
    recipe = load_recipe("go-small", [*hook, "cluster.image=images.test/gone:1"])
    packed = json.loads(pack(recipe))
    for key, value in changes.items():
        *sections, last = key.split(".")
        reduce(dict.get, sections, packed["recipe"])[last] = value
    node = {"id": "one-1", "name": "one.train(0)", "type": "Pod", "phase": "Pending"}
    node |= {"message": "ImagePullBackOff: Back-off pulling", "startedAt": "2020-01-01T00:00:00Z"}
    spec = {"arguments": {"parameters": [{"name": "store", "value": store}]}}
    status = {"phase": "Running", "nodes": {"one-1": node}}
    spec["templates"] = [json.dumps(packed)]
    return ClusterRun.of({"metadata": {"name": "one"}, "spec": spec, "status": status})


def announce(run, monkeypatch):
    """What the webhook is told of a run that is stuck. The errands are done in this process."""

    def errand(command, input, timeout):
        order = json.loads(input)
        assert order["variables"] == {"HOOK": "http://127.0.0.1:1"}
        try:
            errands._perform(order)
        except SystemExit:
            return SimpleNamespace(returncode=1)
        return SimpleNamespace(returncode=0)

    told, secret = [], {"data": {"url": base64.b64encode(b"http://127.0.0.1:1")}}
    monkeypatch.setenv("HOOK", "http://127.0.0.1:1")
    monkeypatch.setattr(errands, "subprocess", SimpleNamespace(run=errand))
    monkeypatch.setattr(webhook, "_post", lambda _, __, body, ___: told.append(json.loads(body)))
    failures = run.workflow().reasons_to_stop(datetime.now(UTC))
    errands.close(Mock(**{"find.return_value": secret}), run, OrchestratorReport(failures))
    return [(each["event"], "images.test/gone:1" in each["cause"]) for each in told]


@pytest.mark.parametrize(
    "changes",
    [
        {"cluster.train.new": 1, "cluster.secrets.HOOK.new": 1, "cluster.pack": "new"},
        {"cluster.train.spot": True, "cluster.provider": "new"},
        {"cluster.train.accelerator": {"kind": "new"}, "cluster.train.volumes": [{"path": "/new"}]},
        {"notify.events": ["new", "failure"], "notify.format": "new"},
        {"sweep": {"settings": {"seed": {"new": [1, 2]}}, "strategy": "new"}},
        {"collect.shards": "new", "train.hosts": "new", "generations": "new", "seed": None},
        {"method": "theirs", "collect": None, "train": ["theirs"]},
    ],
)
def test_a_run_that_this_release_would_refuse_is_still_announced(changes, monkeypatch, tmp_path):
    run = foreign_run(str(tmp_path), changes)
    assert announce(run, monkeypatch) == [("failure", True)]
    assert last_run(Line(Store.open(str(tmp_path)), "go-small"))["state"] == "failed"


def test_a_run_in_a_store_of_an_unknown_kind_is_still_announced(monkeypatch):
    assert announce(foreign_run("new://bucket/store", {}), monkeypatch) == [("failure", True)]


def test_workers_are_not_placed_by_settings_that_were_read_in_part():
    run = foreign_run("gs://b/s", {"cluster.train.new": 1})
    request = workers.Request(call="create", run_id="one", generation=1, hosts=2)
    with pytest.raises(InputError, match=r"cluster\.train\.new.*Upgrade the chart"):
        workers._manifest(run, request)
