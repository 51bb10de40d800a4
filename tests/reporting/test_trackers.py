import time

import pytest
from pydantic import ValidationError
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sparring import run
from sparring.recipe.schema import Recipe
from sparring.reporting.trackers.feed import tracking
from sparring.store.objects.uris import open_objects
from tests.support.counter import counter, write_project
from tests.support.s3 import BUCKET, closed_port, s3_server

PLUG_IN = """
import json, os, time
from sparring.api import Tracker

class Notes(Tracker):
    def log(self, rows):
        exec(self.settings.get("first", ""))
        with open(self.settings["file"], "a") as file:
            file.writelines(f"{self.line.name} {row['update']}\\n" for row in rows)
"""


def recipe(**sections):
    return Recipe.model_validate({"name": "go", "method": "x", **sections})


def scalars(folder):
    """As TensorBoard reads them."""
    reader = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(each.step, each.value) for each in reader.Scalars(tag)]
        for tag in reader.Tags()["scalars"]
    }


@pytest.fixture
def notes(tmp_path, monkeypatch):
    (info := tmp_path / "notes-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: notes\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sparring.trackers]\nnotes = notes:Notes\n")
    (tmp_path / "notes.py").write_text(PLUG_IN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return {"file": str(tmp_path / "notes.txt")}


def test_tensorboard_reads_the_rows_of_every_step(tmp_path):
    writes = "open(os.environ['SPARRING_METRICS'], 'a').write('{\"loss é\": 0.5}\\n' * 2)"
    settings = ["tensorboard.enabled=true", "generations=2"]
    run(counter(write_project(tmp_path / "code"), *settings, train=writes), tmp_path / "store")
    found = scalars(tmp_path / "store/tensorboard/counter")
    assert found["loss é"] == [(1, 0.5), (2, 0.5), (3, 0.5), (4, 0.5)]
    assert found["score/cost"] == [(2, 1), (4, 2)]


@pytest.mark.slow
def test_tensorboard_files_reach_a_bucket(tmp_path, monkeypatch):
    with s3_server(tmp_path) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with tracking(recipe(tensorboard={"folder": f"s3://{BUCKET}/runs"}), "line") as log:
            for update in range(3):
                log({"update": update, "loss": update / 2})
        objects = open_objects(f"s3://{BUCKET}/runs/go")
        [written] = objects.list()
        (tmp_path / "copy").mkdir()
        objects.download(written.key, tmp_path / "copy" / written.key)
    assert scalars(tmp_path / "copy") == {"loss": [(0, 0), (1, 0.5), (2, 1)]}


def test_trackers_that_fail_cost_the_others_nothing(notes, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    (tmp_path / "file").touch()
    with closed_port() as port:
        settings = recipe(
            mlflow={"uri": f"http://127.0.0.1:{port}", "timeout_seconds": 600},
            tensorboard={"folder": str(tmp_path / "file")},
            trackers={"notes": notes, "absent": {}},
        )
        with tracking(settings, "line") as log:
            log({"update": 1})
            log({"update": 2})
    assert (tmp_path / "notes.txt").read_text() == "go 1\ngo 2\n"
    absent, mlflow, tensorboard = capfd.readouterr().err.splitlines()
    assert "No installed package has such a tracker" in absent
    assert "mlflow may lack rows" in mlflow
    assert "Not a directory" in tensorboard


def test_one_that_hangs_is_ended(notes, capfd):
    started = time.monotonic()
    hangs = notes | {"first": "time.sleep(600)", "timeout_seconds": 1}
    with tracking(recipe(trackers={"notes": hangs}), "line") as log:
        for update in range(10_000):
            log({"update": update})
    assert time.monotonic() - started < 300
    assert "notes.timeout_seconds=1" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"mlflow": {"registered_model": "go"}}, "needs mlflow.uri"),
        ({"mlflow": {"uri": "mlflow:5000"}}, "must be an address"),
        ({"mlflow": {"uri": "https://me:hunter2@mlflow"}}, "MLFLOW_TRACKING_PASSWORD"),
        ({"notify": {"headers_env": {"Authorization": "Bearer hunter2"}}}, "not its value"),
    ],
)
def test_settings_that_cannot_work_or_would_store_a_secret(sections, cause):
    with pytest.raises(ValidationError, match=cause):
        recipe(**sections)
