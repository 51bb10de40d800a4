"""`sparring run` and its neighbours, as a user calls them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparring as api
from tests.support import ROOT, in_process, shared, sparring, sparring_json

pytestmark = pytest.mark.slow

AWKWARD = "python3 {{$.pipeline_job_uuid}} $(touch pwned) $$ 'é\" <b>[red]"
GAME = "(;SZ[5]KM[0.5]RE[B+R];B[cc];W[{}];B[dd])"


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "python3 größe $HOME"
    (folder / "games").mkdir(parents=True)
    (folder / "random.py").write_text("raise SystemExit('the user\\'s file was imported')")
    (folder / "games/one.sgf").write_text(GAME.format("bb"))
    (folder / "games/bad.sgf").write_text(GAME.format("cc"))
    recipe = {"extends": "go-small", "description": AWKWARD, "data": {"sources": "games"}}
    recipe |= {"collect": {"shards": 2}, "train": {"window": 2}}
    (folder / "mine.yaml").write_text(json.dumps(recipe))
    return folder


@pytest.fixture(scope="module")
def first_run(place):
    return sparring("run", "mine.yaml", "--smoke", cwd=place, env={"PYTHONSAFEPATH": "1"})


def test_a_run_shows_a_table_and_no_kfp_logs(first_run):
    header, zero, one, champion, *_, report = first_run.stdout.splitlines()
    assert {"games", "replay", "loss", "random", "time", "verdict"} <= set(header.split())
    assert (zero.split()[0], one.split()[:2]) == ("0", ["1", "4"])
    assert champion.startswith("champion: mine-smoke@")
    assert Path(report.removeprefix("report: ")).read_text().lower().startswith("<!doctype html>")
    data, skipped = first_run.stderr.splitlines()
    assert data == "data: 1 record with 3 steps; 1 skipped"
    assert "bad.sgf" in skipped


def test_lineage_repeats_what_was_skipped(place, first_run):
    named = ("mine-smoke", "--store", place / "store")
    told = in_process("lineage", f"{named[0]}@1", *named[1:]).stdout
    assert "1 episode from 2 files; 1 record skipped" in told


def test_users_text_reaches_the_steps_as_it_is(place, first_run):
    manifest = json.loads((place / "store/lines/mine-smoke/000001/train.json").read_text())
    assert manifest["document"]["recipe"]["description"] == AWKWARD
    assert not list(place.glob("pwned"))


def test_a_second_run_continues_the_line_and_ingests_what_is_new(place, first_run, tmp_path):
    store = shutil.copytree(place / "store", tmp_path / "store")
    (tmp_path / "two.sgf").write_text(GAME.format("ab"))
    sources = json.dumps([str(place / "games"), str(tmp_path / "two.sgf")])
    ran = api.run(
        api.load_recipe(place / "mine.yaml", [f"data.sources={sources}"], smoke=True), store
    )
    status = sparring_json("status", "mine-smoke", "--store", store)
    assert ran["generations"] == status["generations"]
    assert [row["generation"] for row in status["generations"]] == [0, 1, 2]
    assert all(0 <= row["scores"]["random"] <= 1 for row in status["generations"])
    played = sum(row["collected_steps"] for row in status["generations"])
    assert status["generations"][2]["replay_size"] == played + 6
    assert status["last_run"]["state"] == "succeeded"
    assert len(list((store / "lines/mine-smoke/datasets").glob("*.json"))) == 2


def test_the_compiled_pipeline_gives_the_same_bits_and_table(place, first_run, tmp_path):
    (tmp_path / "games").mkdir()
    for name in ("mine.yaml", "games/one.sgf", "games/bad.sgf"):
        shutil.copy(place / name, tmp_path / name)
    arguments = ["mine.yaml", "--smoke", "--backend", "kfp-local"]
    compiled = sparring("run", *arguments, cwd=tmp_path)
    assert len(compiled.stdout.splitlines()) == len(first_run.stdout.splitlines())
    assert compiled.stderr.count("\n") == first_run.stderr.count("\n")
    stores = (place / "store", tmp_path / "store")
    native, on_kfp = (sparring_json("status", "mine-smoke", "--store", each) for each in stores)
    for key in ("params_sha256", "scores"):
        assert [row[key] for row in on_kfp["generations"]] == [
            row[key] for row in native["generations"]
        ]
    assert on_kfp["last_run"]["state"] == "succeeded"
    assert on_kfp["last_run"]["seconds"]["working"] > 0


def test_max_age(place, first_run):
    store = {"SPARRING_STORE": str(place / "store")}
    sparring("status", "mine-smoke", "--max-age", "1d2h", env=store)
    late = sparring("status", "mine-smoke", "--max-age", "0.001s", "--json", env=store, code=1)
    assert json.loads(late.stdout)["overdue"]
    assert "26h" in sparring("status", "mine-smoke", "--max-age", "soon", env=store, code=2).stderr
    assert "mine-smoke" in sparring("status", "mine", env=store, code=2).stderr


def test_a_failed_step_shows_its_cause_and_its_log(tmp_path):
    arguments = ("go-small", "train.learning_rate=1e30", "--smoke", "--store", tmp_path)
    failed = sparring("run", *arguments, code=1)
    assert "'train' of generation 1 failed: Training diverged" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert "sparring abandon" not in failed.stderr
    assert "DivergedError" in Path(re.search("log: (.*)", failed.stderr)[1]).read_text()
    last = sparring_json("status", "go-small-smoke", "--store", tmp_path)["last_run"]
    assert last["state"] == "failed"
    assert "diverged" in last["cause"]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.sources=/no/such/games", "/no/such/games"),
        ("start_from=nobody@3", "no line 'nobody'"),
        ("generations=100000", "schedule"),
        ("collect.episodes=0", "data.sources"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(override, cause, tmp_path):
    assert cause in sparring("run", "go-small", override, "--store", tmp_path, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_go_9x9_trains_on_real_records(tmp_path):
    records = f"data.sources={shared('data/sgf/9x9')}"
    row = sparring_json("run", "go-9x9", records, "--smoke", "--store", tmp_path)["generations"][1]
    assert row["replay_size"] == 61_604 + row["collected_steps"]


def test_go_19x19_runs_a_smoke_test(tmp_path):
    few = "collect.episodes=2", "collect.shards=1", "evaluate.opponents=[]"
    few += ("evaluate.pairs=1", "evaluate.gate={kind: always, pairs: 1}")
    row = sparring_json("run", "go-19x19", *few, "--smoke", "--store", tmp_path)["generations"][1]
    assert row["losses"]["policy_loss"] > 4  # about ln 362, less the occupied points


@pytest.mark.parametrize(
    "command", [["--help"], ["check", "go-small"], ["status", "mine-smoke"], ["compile", "go-9x9"]]
)
def test_light_commands_do_not_import_jax(command, place, first_run):
    traced = sparring(
        *command, cwd=place, env={"PYTHONPROFILEIMPORTTIME": "1", "PYTHONSAFEPATH": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    assert "typer" in imported
    assert "jax" not in imported
    assert ("kfp" in imported) == (command[0] == "compile")


def test_make_passes_values_as_text(tmp_path):
    nasty = "0 2 * * * $(shell touch pwned) `touch pwned` \"'"
    program = tmp_path / "sparring"
    program.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    program.chmod(0o755)
    command = ["make", "-s", "-f", ROOT / "Makefile", f"BIN={tmp_path}", "RUNNABLE=x", "-o", "x"]
    environment = {"PATH": os.environ["PATH"]}  # Without what `make test` was given.
    printed = subprocess.check_output(
        [*command, "schedule", f"CRON={nasty}", "HOST=http://h", "RECIPE=my recipe.yaml"],
        cwd=tmp_path,
        env=environment,
    )
    expected = ["schedule", "create", "my recipe.yaml", "--host", "http://h", "--cron", nasty]
    assert json.loads(printed) == expected
    assert not (tmp_path / "pwned").exists()
