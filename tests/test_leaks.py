"""Made-up secrets are planted, each method fails in each stage, and no secret gets out."""

import json
import os
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import quote

import pytest

from sparring.backends import pod
from sparring.loop.generation import open_generation
from sparring.loop.run import Run
from sparring.loop.stages.abandon import abandon, copy_checkpoint
from sparring.loop.stages.report import finish
from sparring.loop.step import Task, perform
from sparring.methods.socket import method_class
from sparring.recipe.loading import load_recipe
from sparring.recipe.plugins import installed
from sparring.reporting import events
from sparring.runtime.supervisor import StepError
from sparring.store.line import Line
from tests.support import sparring
from tests.support.counter import write_project

MARK = "Pl4nted"
"""Every secret has it, and no spelling of a secret changes it."""
VARIABLES = {
    "SIM_TOKEN": f"{MARK}/token+01",
    "DATABASE": f"postgres://me:{MARK}02@db.invalid/runs",
    "DOOR": MARK,
}
SETTINGS = ["notify.url_env=HOOK", "cluster.secrets.DOOR={name: door, key: door}"]
RECIPES = {
    "external": None,
    "selfplay": "go-small",
    "ppo": {"method": "ppo", "env": {"id": "CartPole-v1"}},
    "sac": {"method": "sac", "env": {"id": "CartPole-v1"}},
    "memory": "memory-tmaze",
    "metagradient": "meta-chain",
    "plasticity": "plasticity-online",
    "goal": "goal-tabletop",
}


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A project with secrets in and around it, and a webhook that keeps what it is sent."""
    recipe, bodies = write_project(tmp_path / "project"), []
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitignore").write_text("*.mine\n")
    for name in ("outside", "project/a.mine", "project/.env", "project/id_rsa", "project/named"):
        (tmp_path / name).write_text(f"{MARK}-in-a-file")
    recipe.with_name("link").symlink_to("../outside")

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        more = {
            "HOOK": f"http://127.0.0.1:{server.server_port}/{MARK}03",
            "GOOGLE_APPLICATION_CREDENTIALS": str(recipe.with_name("named")),
        }
        for name, value in (VARIABLES | more).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        yield SimpleNamespace(recipe=recipe, bodies=bodies, store=tmp_path / "store")
        server.shutdown()


def blurt(*arguments, **options):
    token, database, door, hook = (os.environ[name] for name in (*VARIABLES, "HOOK"))
    coloured = f"\x1b[1m{database[:17]}\x1b[0m{database[17:]}"
    text = f"503 for /reset?t={quote(token, safe='')} {token!r} {coloured} {door} {hook}"
    events.warn(text)
    raise RuntimeError(f"{text} {'.' * 1800} {token * 20}")


def everything_in(folder):
    for path in filter(os.path.isfile, folder.rglob("*")):
        yield str(path), path.read_bytes()
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist())


def require_clean(planted, **more):
    texts = {**dict(everything_in(planted.store)), **dict(enumerate(planted.bodies))}
    texts |= {name: text.encode() for name, text in more.items()}
    assert "train.py" in texts
    assert [name for name, data in texts.items() if MARK[:5].encode() in data] == []


def test_every_method_is_tried():
    assert set(installed("sparring.methods").names) <= {*RECIPES, "dial", "toy"}


@pytest.mark.parametrize("method", RECIPES)
def test_no_failure_of_any_stage_lets_a_secret_out(planted, method, monkeypatch, tmp_path, capsys):
    """Steps run in this process, under a pod's supervisor, since each new one would import JAX."""
    source = RECIPES[method] or planted.recipe
    if isinstance(source, dict):
        (written := tmp_path / "own.yaml").write_text(json.dumps(source))
        source = written
    recipe = load_recipe(source, [*SETTINGS, f"code={planted.recipe.parent}"], smoke=True)
    store, messages, kind = str(planted.store), [], method_class(recipe)
    monkeypatch.setattr(pod, "_tell_kubernetes", lambda path, text: messages.append(text))

    def fails(stage, owner, name):
        task = Task(stage, store, "night", recipe, None if stage == "ingest" else 0)
        with (
            patch.object(owner, name, blurt),
            pytest.raises(StepError),
            pod._supervised(task) as it,
        ):
            it.check(task, lambda: perform(task))
        finished = finish(task.line, recipe, "night")
        shown = "/reset?t=$SIM_TOKEN '$SIM_TOKEN' $DATABASE $DOOR $HOOK"
        assert shown in messages[-1]
        assert shown in json.loads(planted.bodies[-1])["cause"]
        assert finished.news["failed_steps"] == [task.title]
        messages.extend([finished.html, finished.markdown])

    fails("ingest", kind, "require_buildable")
    perform(Task("ingest", store, "night", recipe))
    work = open_generation(Run.load(store, "night"), 0)
    if recipe.collects:
        fails("collect", kind, "collect")
        for shard in range(recipe.collect.shards):
            summary = {"episodes": 0, "steps": 0}
            work.commit(work.store.attempt(work.line.shard_id(1, shard)), "collect", [], summary)
    fails("train", kind, "train_checkpoint")
    copy_checkpoint(work, {})
    fails("evaluate", kind, "referee")
    with patch.object(Line, "update", blurt), pytest.raises(RuntimeError):
        abandon(work, f"a verdict quotes {VARIABLES['SIM_TOKEN']}")
    fails("promote", Line, "update")
    require_clean(planted, messages="".join(messages), log="".join(capsys.readouterr()))


def test_commands_show_and_compile_no_secret(planted, tmp_path):
    store, pipeline = ["--store", planted.store], tmp_path / "pipeline.yaml"
    prints = f"params.score=print(*map(os.getenv, {list(VARIABLES)}), flush=True); os._exit(3)"
    said = sparring("run", planted.recipe, *SETTINGS, prints, *store, code=1).stderr
    assert "$SIM_TOKEN $DATABASE $DOOR" in said
    assert "code: stores 3 files" in said
    assert "left out link, since it is a link that leads out" in said
    compiling = ["compile", planted.recipe, *SETTINGS, "--backend=argo", "-o", pipeline]
    assert "code: stores 3 files" in sparring(*compiling, *store).stderr
    assert any(planted.store.glob("holds/counter/compile/*"))
    lineage = sparring("lineage", "counter@0", "--json", *store).stdout
    assert planted.bodies
    require_clean(planted, said=said, lineage=lineage, pipeline=pipeline.read_text())
