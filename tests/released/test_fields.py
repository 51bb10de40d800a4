"""The JSON fields that the released manual lists, for commands whose output is not frozen."""

import io
import sys

import pytest

from tests.released.surface import cli_json
from tests.support.gcs import gcs_server
from tests.support.kubeflow import kubeflow_server

pytestmark = pytest.mark.slow
SCHEDULE = "line id url cron state store next"


def has(printed, names):
    return set(names.split()) <= set(printed)


def test_submit_and_schedule(monkeypatch):
    recipe = "go-small", "generations=1", "cluster.image=images.test/cpu:1", "--store", "gs://b/s"
    with kubeflow_server() as server, gcs_server() as bucket:
        for name, value in bucket.env.items():
            monkeypatch.setenv(name, value)

        def ask(*arguments):
            return cli_json(*arguments, "--host", server.url)

        assert has(ask("submit", *recipe), "run_id url name version")
        assert has(ask("schedule", "create", *recipe, "--cron", "0 2 * * *"), f"{SCHEDULE} outcome")
        for command in (["list"], ["pause", "go-small"], ["resume", "go-small"]):
            assert has(ask("schedule", *command)[0], SCHEDULE)
        assert has(ask("schedule", "delete", "go-small"), "line deleted")


def test_doctor_play_and_bench(unpack, monkeypatch):
    unpack("selfplay")
    doctor = cli_json("doctor", "recipe.yaml")
    assert doctor["ok"]
    assert has(doctor["findings"][0], "check status detail fix")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"r\n")))
    assert has(cli_json("play", "selfplay"), "reference seed colour result moves sgf")
    bench = cli_json("bench", "recipe.yaml", "--seconds", "0.1")
    assert has(bench, "seconds generation_seconds compile_seconds updates_per_s steps_per_s")
    assert has(bench, "device devices size channels blocks simulations moves_per_s")


def test_inspect_reads_recorded_episodes_and_abandon_closes_a_plan(unpack, tmp_path):
    unpack("memory")
    (info,) = tmp_path.rglob("dataset_info.json")
    inspected = cli_json("inspect", str(info.parent))
    assert has(inspected, "name version splits features")
    assert has(inspected["splits"]["train"], "episodes steps")
    assert cli_json("status", "memory")["unfinished"] == 2
    cli_json("abandon", "memory")
    assert cli_json("status", "memory")["unfinished"] is None
