"""One entry in the table is all that a new stage needs, on every back end."""

import uuid
from dataclasses import replace

import pytest
from pydantic import ValidationError

from sparring.backends.argo.manifests import build_workflow
from sparring.backends.kubeflow import steps
from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.common.errors import InputError
from sparring.loop.executor import execute, in_waves
from sparring.loop.generation import open_generation
from sparring.loop.graph import Graph
from sparring.loop.step import perform
from sparring.loop.table import STAGES, Stage, stage_named
from sparring.loop.task import Task
from sparring.recipe.loading import load, load_recipe
from sparring.store.records.checksummed_json import Document
from sparring.store.records.results import Trained
from tests.backends.kubeflow.test_compiled_pipeline import steps_of
from tests.support.counter import counter, write_project
from tests.support.loop import InThisProcess, start

BY_STAGE = "cluster.pack=stage"


class Audit(Document):
    audited: str


def audit(work, run):
    digest = work.manifest("train").result(Trained).params_sha256
    work.commit(work.attempt("audit"), "audit", [work.id("train")], {"audited": digest})


def note_champion(task):
    task.line.store.objects.put("noted", str(task.line.registry().champion).encode())


AUDIT = Stage(
    "audit",
    f"{__name__}:audit",
    per="generation",
    placement="promote",
    inputs={"challenger": "checkpoint"},
    outputs={"findings": "Metrics"},
    result=Audit,
)
NOTE = Stage(
    "note", f"{__name__}:note_champion", per="run", placement="report", inputs={"of": "champion"}
)


@pytest.fixture
def added():
    """An audit in each generation, and a note after the last."""
    before = list(STAGES)
    STAGES.insert(STAGES.index(stage_named("promote")), AUDIT)
    STAGES.insert(-1, NOTE)
    yield
    STAGES[:] = before


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "p")


def request_for(recipe, tmp_path):
    return Task("report", str(tmp_path / "s"), uuid.uuid4().hex, recipe)


@pytest.mark.parametrize("pack", ["stage", "auto"])
def test_a_new_entry_runs_here_and_in_a_packed_step(added, project, tmp_path, pack):
    recipe = counter(project, "generations=2", f"cluster.pack={pack}", gain=5)
    request = request_for(recipe, tmp_path)
    parts = [part for step in Graph.of(recipe).steps for part in step.parts or [step]]
    execute(InThisProcess(), in_waves(request, parts))
    line = request.line
    for number in (1, 2):
        trained = line.manifest(number, "train").result(Trained)
        assert line.manifest(number, "audit").result(Audit).audited == trained.params_sha256
    assert line.store.objects.read("noted")[0] == b"2"


def test_a_new_entry_is_in_kubeflows_pipeline(added):
    recipe = load_recipe("go-small", ["generations=2", "cluster.promote.memory=3Gi", BY_STAGE])
    found = dict(steps_of(compile_pipeline(recipe, "gs://b/s")))
    step = found["audit 2 of 2"]
    assert step.edges == {"challenger": ("train 2 of 2", "checkpoint")}
    assert step.outputs == {"findings": "system.Metrics"}
    assert step.container["resources"]["resourceMemoryLimit"] == "3Gi"
    assert "steps.audit(store, run_id, offset, findings)" in step.container["command"][-1]
    assert callable(steps.audit)
    assert found["note"].edges == {"of": ("promote 2 of 2", "champion")}


def test_a_new_entry_is_in_argos_manifest(added):
    recipe = load_recipe("go-small", ["generations=2", "cluster.promote.memory=3Gi", BY_STAGE])
    templates = {t["name"]: t for t in build_workflow(recipe, "gs://b/s")["spec"]["templates"]}
    needs = {task["name"]: task.get("dependencies") for task in templates["run"]["dag"]["tasks"]}
    assert (needs["audit-2"], needs["note"]) == (["train-2"], ["promote-2"])
    container = templates["audit"]["container"]
    assert container["command"] == ["sparring", "step", "audit"]
    assert container["args"][::2] == ["--store", "--run-id", "--offset"]
    assert container["resources"]["limits"]["memory"] == "3Gi"
    assert templates["note"]["container"]["args"][::2] == ["--store", "--run-id"]


def test_steps_that_do_not_need_each_other_share_a_wave(added, tmp_path, monkeypatch):
    monkeypatch.setattr(Task, "settled", lambda task: task)
    recipe = load_recipe("go-small", ["generations=1", "collect.shards=2"])
    waves = in_waves(request_for(recipe, tmp_path), Graph.of(recipe, packed=False).steps)
    assert [[" ".join(task.label for task in lane) for lane in wave] for wave in waves] == [
        ["ingest"],
        ["collect 0", "collect 1"],
        ["train"],
        ["evaluate promote note", "audit"],
    ]


def test_a_result_of_the_wrong_type_is_not_committed(project, tmp_path):
    work = open_generation(start(counter(project, gain=1), tmp_path / "s"), 0)
    with pytest.raises(ValidationError, match="steps"):
        work.commit(work.attempt("collect-0000"), "collect", [], {"episodes": 1})
    assert not work.find("collect-0000")


def test_a_step_parses_its_recipe_once(project, tmp_path):
    request = request_for(counter(project, gain=1), tmp_path)
    perform(replace(request, stage="ingest"))
    sent = replace(request.settled(), stage="train", offset=0).dumps()
    load._stored_once.cache_clear()
    perform(Task.loads(sent))
    assert load._stored_once.cache_info().misses == 1


def test_an_unknown_stage_is_refused_with_the_names():
    with pytest.raises(InputError, match="Name one of ingest, collect"):
        stage_named("trian")
