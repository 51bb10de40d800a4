"""What is read back from a Workflow without the method's code."""

import base64
import json
import sys

import pytest

from sparring.backends.argo.manifests import build_workflow
from sparring.backends.controller import errands
from sparring.backends.outline import ClusterRun, Outline
from sparring.loop.graph import Graph
from sparring.loop.outcome import last_run
from sparring.loop.parameters import pack
from sparring.recipe.loading import builtin_recipes, load_recipe
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support.counter import write_project


def run_of(recipe, store="gs://b/s", **fields):
    return ClusterRun.of(build_workflow(recipe, store) | {"metadata": {"name": "one"}} | fields)


@pytest.mark.parametrize("name", builtin_recipes())
def test_an_outline_lays_a_run_out_as_its_recipe_does(name):
    recipe = load_recipe(name)
    assert Graph.of(Outline.within(pack(recipe))) == Graph.of(recipe)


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
