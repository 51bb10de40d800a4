import json
import os
import struct
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from sparring.recipe.schema import Recipe
from sparring.reporting.trackers.feed import tracking

KEY = "0123456789abcdef" * 2 + "01234567"


def recipe(**wandb):
    notify = {"url": "https://hooks.example/hunter2"}
    return Recipe.model_validate({"name": "go", "method": "x", "wandb": wandb, "notify": notify})


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands for wandb's service and refuses every key. Gives the paths that were asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(401)
            self.end_headers()
            self.wfile.write(json.dumps({"errors": [{"message": "not logged in"}]}).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.chdir(tmp_path)
        yield paths
        http.shutdown()


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a module of the given source in wandb's place, for the worker alone."""

    def install(source):
        (tmp_path / "stand-in").mkdir()
        (tmp_path / "stand-in/wandb.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stand-in"))

    return install


def records(path):
    """An offline run's file is a LevelDB log: chunks in blocks of 32 KiB, after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if -at % 32768 < 7:
            at += -at % 32768
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def everything_written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_no_row_is_lost_when_a_step_resumes_at_an_earlier_update(tmp_path, server, capfd):
    offline = recipe(mode="offline", project="p", group="g", tags=["t"])
    killed = [{"update": update, "generation": 1, "loss": 0.5} for update in range(1, 213)]
    resumed = [{"update": update, "generation": 1, "loss": 0.25} for update in range(200, 205)]
    resumed.append({"update": 200, "generation": 1, "score": np.float32(0.75)})
    with pytest.raises(KeyboardInterrupt), tracking(offline, "line") as log:  # noqa: PT012
        for row in killed:
            log(row)
        raise KeyboardInterrupt
    with tracking(offline, "line") as log:
        for row in resumed:
            log(row)
    with tracking(offline, "another line"):
        pass

    steps = [list(records(path)) for path in tmp_path.glob("wandb/offline-*/*.wandb")]
    steps.sort(key=lambda step: -len(step))
    runs = [next(record.run for record in step if record.HasField("run")) for step in steps]
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for step in steps
        for record in step
        if record.HasField("history")
    ]
    assert [{k: v for k, v in row.items() if k[0] != "_"} for row in rows] == killed + resumed
    assert runs[0].run_id == runs[1].run_id != runs[2].run_id
    run = runs[1]
    assert (run.project, run.run_group, run.tags, run.display_name) == ("p", "g", ["t"], "go")
    assert run.resume
    config = {item.key: json.loads(item.value_json) for item in run.config.update}
    assert config["train"] == offline.to_json()["train"]
    assert ("*", "update") in [(r.metric.glob_name, r.metric.step_metric) for r in steps[1]]
    assert [r.exit.exit_code for step in steps for r in step if r.HasField("exit")] == [1, 0, 0]
    assert not any(r.HasField("stats") for step in steps for r in step)
    assert KEY.encode() not in everything_written(tmp_path)
    assert b"hunter2" not in everything_written(tmp_path)
    assert (server, capfd.readouterr()) == ([], ("", ""))


def test_off_by_default(tmp_path, stand_in, capfd):
    stand_in("open('imported', 'w')")
    with tracking(recipe(), "line") as log:
        log({"update": 1, "generation": 1})
    assert [path.name for path in tmp_path.iterdir()] == ["stand-in"]
    assert capfd.readouterr().err == ""


def test_a_refused_key_is_a_warning_and_is_written_nowhere(tmp_path, server, capfd):
    with tracking(recipe(mode="online"), "line") as log:
        log({"update": 1, "generation": 1})
    warning = capfd.readouterr().err
    assert server
    assert warning.startswith("warning: wandb may lack rows")
    assert "timeout_seconds" not in warning
    assert KEY.encode() not in everything_written(tmp_path) + warning.encode()


@pytest.mark.slow
def test_a_line_goes_on_in_a_new_run_when_its_own_was_deleted(monkeypatch):
    """wandb's real client, which retries a 409 and gives up at a 410."""
    deleted, logged = {"go": 409, "go-2": 410}, []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name = (body.get("variables") or {}).get("name")
            run = {"id": "1", "name": name, "project": {"name": "p", "entity": {"name": "e"}}}
            status, answer = 200, {"data": {"viewer": {"id": "1", "entity": "e"}}}
            if body.get("operationName") == "UpsertBucket":
                refusal = f"run {name} was previously created and deleted; try a new run id"
                status, answer = deleted.get(name, 200), {"data": {"upsertBucket": {"bucket": run}}}
                answer = {"errors": [{"message": refusal}]} if name in deleted else answer
            elif body.get("operationName") == "CreateRunFiles":
                status = 400
            elif "wandb-history.jsonl" in body.get("files", {}):
                logged.append(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{http.server_port}")
        with tracking(recipe(mode="online", id="go", timeout_seconds=300), "line") as log:
            log({"update": 1, "generation": 1})
        http.shutdown()
    assert logged == ["/files/e/p/go-3/file_stream"]


def test_a_run_that_cannot_be_opened_is_replaced_by_the_key_that_is_named(
    stand_in, tmp_path, capfd
):
    stand_in(
        "from unittest.mock import Mock\n"
        "Settings = Mock()\n"
        "def init(id, **_):\n"
        "    if id != 'second':\n"
        "        raise TimeoutError('Run initialization has timed out.')\n"
        "    return Mock(log=lambda row: open('logged', 'w').close())\n"
    )
    for settings in (recipe(mode="online"), recipe(mode="online", id="second")):
        with tracking(settings, "line") as log:
            log({"update": 1, "generation": 1})
    assert capfd.readouterr().err.count("set wandb.id") == 1
    assert (tmp_path / "logged").exists()


def test_a_crash_is_a_warning_without_the_key(stand_in, capfd):
    stand_in("import os\nraise ValueError('bad key\\n' + os.environ['WANDB_API_KEY'])")
    with tracking(recipe(mode="online"), "line") as log:
        for update in range(10_000):
            log({"update": update, "generation": 1})
    assert "ValueError: bad key $WANDB_API_KEY" in capfd.readouterr().err


def test_a_hang_does_not_hold_up_training(stand_in, capfd):
    stand_in("import time\ntime.sleep(600)")
    started = time.monotonic()
    with tracking(recipe(mode="offline", timeout_seconds=0.5), "line") as log:
        for update in range(10_000):
            log({"update": update, "generation": 1})
    assert time.monotonic() - started < 300
    assert "did not finish within wandb.timeout_seconds=0.5" in capfd.readouterr().err


def test_a_missing_key_or_package_is_a_warning(monkeypatch, capfd, server):
    monkeypatch.delenv("WANDB_API_KEY")
    with tracking(recipe(mode="online"), "line") as log:
        log({"update": 1, "generation": 1})
    assert "needs WANDB_API_KEY" in capfd.readouterr().err
    monkeypatch.setitem(sys.modules, "wandb", None)
    with tracking(recipe(mode="offline"), "line") as log:
        log({"update": 1, "generation": 1})
    assert "'wandb' extra" in capfd.readouterr().err
    assert server == []
