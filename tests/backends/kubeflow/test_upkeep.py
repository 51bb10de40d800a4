"""`cancel`, `schedule list` and `schedule upgrade`, and what is said of the controller."""

import json
from types import SimpleNamespace

import pytest

from sparring.backends.outline import Outline
from sparring.backends.schedules import runs_to_cancel
from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe
from tests.support.kubeflow import CONTROLLER, documents, recorded_for

OLD, NEW = "images.test/cpu:1", "images.test/cpu:2"


@pytest.fixture
def schedule(cli, server, recipe):
    def run(*arguments, code=0):
        return cli("schedule", *arguments, "--host", server.url, code=code)

    run("create", *recipe, "cluster.pack=stage", "--cron", "0 2 * * *")
    return run


def fire(server, name, state):
    [recurring] = server.stored["recurringruns"]
    same = {key: recurring[key] for key in ("experiment_id", "pipeline_version_reference")}
    recipe = load_recipe("go-small", ["generations=1", "cluster.pack=stage"])
    server.workflows = [recorded_for(name, recipe, "gs://b/s")]
    return server.add("runs", display_name="sparring-go-smallx7k2p-1-33", state=state, **same)


def test_the_list_has_the_image_the_last_outcome_and_the_run_that_blocks(schedule, server, cli):
    [row] = schedule("list", "--json").json
    assert (row["images"], row["last_run"], row["blocking"]) == ([OLD], None, [])
    run = fire(server, "no-image", "FAILED")
    shown = schedule("list").out
    assert all(word in shown for word in (OLD, "failed", "cannot be pulled"))
    assert cli("cancel", "go-small", "--host", server.url, "--json").json["cancelled"] == []

    run["state"], status = "RUNNING", server.workflows[0]["status"]
    status["phase"] = "Running"
    for node in status["nodes"].values():
        if "not retried" in node.get("message", ""):
            node |= {
                "phase": "Pending",
                "message": "ErrImagePull: gone",
                "startedAt": "2020-01-01T00:00:00Z",
            }
    [blocking] = schedule("list", "--json").json[0]["blocking"]
    assert blocking["state"] == "stuck"
    assert blocking["detail"].startswith("train 1 of 1, waiting: the image")
    where = ["--host", server.url, "--json"]
    assert cli("cancel", "go-small", *where, "--store", "gs://b/other").json["cancelled"] == []
    assert cli("cancel", "go-small", *where).json["cancelled"] == [blocking["run_id"]]
    assert server.requests[-1][0].endswith(":terminate")


def test_cancel_spares_a_line_of_the_same_name_in_another_store(monkeypatch):
    recipe = load_recipe("go-small", ["generations=1", "cluster.pack=stage"])

    def cancelled(*stores, given=None):
        runs = [recorded_for("no-image", recipe, each) for each in stores]
        for each in runs:
            each["status"]["phase"] = "Running"
        backend = SimpleNamespace(runs=lambda _: [("id", False, each.copy) for each in runs])
        return [each.store for each in runs_to_cancel(backend, "go-small", given)]

    real, trial = "gs://b/real", "gs://b/trial"
    assert cancelled(real, real) == [real, real]
    with pytest.raises(InputError, match=f"{real} and in {trial}. Nothing was cancelled"):
        cancelled(real, trial)
    monkeypatch.setenv("SPARRING_STORE", f"{trial}/")
    assert cancelled() == []
    assert cancelled(real, trial) == [trial]
    assert cancelled(real, trial, given=real) == [real]
    with pytest.raises(InputError, match=r"but none in \$SPARRING_STORE"):
        cancelled(real)


def test_an_upgrade_changes_the_images_and_nothing_else(schedule, server, recipe):
    def scheduled():
        [recurring] = server.stored["recurringruns"]
        whole = Outline.within(list(documents(server.firing(recurring)[0]))).whole
        return json.dumps([whole, recurring["trigger"], recurring["status"]], sort_keys=True)

    schedule("create", *recipe, "cluster.train.image=images.test:5000/cuda:1", "--cron", "@daily")
    schedule("pause", "go-small")
    before, both = (
        scheduled(),
        ["--image", NEW, "--image", "images.test:5000/cuda=gpu@sha256:" + "0" * 64],
    )
    assert (
        "No new image is given for images.test:5000/cuda:1"
        in schedule("upgrade", *both[:2], code=1).out
    )
    assert "names no image" in schedule("upgrade", "--image", "a b", code=2).err
    for word in ("name=b", "store=gs://b/t", "cluster.backend=argo", "cluster.train.image=a:1"):
        assert "failed" in schedule("upgrade", *both, word, code=1).out
    assert "planned" in schedule("upgrade", *both, "--dry-run").out
    assert scheduled() == before
    assert schedule("upgrade", *both, "--json").json[0]["outcome"] == "replaced"
    moved = before.replace(OLD, NEW).replace("images.test:5000/cuda:1", both[3].partition("=")[2])
    assert scheduled() == moved
    assert (
        schedule("upgrade", "--image", NEW, "--image", both[3].partition("=")[2], "--json").json[0][
            "outcome"
        ]
        == "unchanged"
    )


@pytest.mark.parametrize("command", [["submit"], ["schedule", "create", "--cron", "@daily"]])
def test_a_controller_that_is_absent_or_down_is_mentioned(
    cli, server, recipe, monkeypatch, tmp_path, command
):
    def said():
        return cli(*command, *recipe, "--host", server.url).err

    assert "controller was not checked" in said()
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig(tmp_path))
    assert "controller" not in said()
    server.objects[CONTROLLER]["status"] = {}
    assert "is down" in said()
    del server.objects[CONTROLLER]
    assert "is not installed" in said()
