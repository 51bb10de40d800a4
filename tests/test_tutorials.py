"""The tutorials' local steps, as they are written. The production tutorial has its own file."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import sparring
from tests import support
from tests.support import ROOT, in_process, in_process_json

BLOCK = re.compile(r"(?:^`(\S+)`\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page):
    return BLOCK.findall((ROOT / "docs" / page).read_text())


def follow(page):
    """Saves or edits each named file, and runs each `$` command and each Python example."""
    printed, names = [], {}
    for name, language, text in blocks(page):
        if language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            assert old in Path(name).read_text()
            Path(name).write_text(Path(name).read_text().replace(old, new))
        elif name and Path(name).exists():
            assert text in Path(name).read_text()
        elif name:
            Path(name).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "console":
            printed += map(run, re.findall(r"^\$ (.*)", text, re.MULTILINE))
    return SimpleNamespace(printed=printed, names=names)


def run(command):
    program, *arguments = shlex.split(command)
    if program == "python":
        return subprocess.check_output([sys.executable, *arguments], text=True)
    assert program == "sparring"
    loads_code = arguments[0] in ("check", "run")
    done = (support.sparring if loads_code else in_process)(*arguments)
    print(f"$ {command}\n{done.stderr}{done.stdout}")
    return done.stdout


@pytest.mark.slow
def test_the_first_run_learns_and_the_second_goes_on():
    done = follow("first-run.md")
    line = sparring.status("pole")
    assert [row.env_steps for row in line.generations] == [0, 4096, 8192]
    assert line.generations[1].promoted
    assert done.names["push"] == 1
    assert "Champion:" in Path("pole.html").read_text()


@pytest.mark.slow
def test_an_own_environment_is_learned_and_edited_and_its_rule_is_beaten():
    done = follow("tutorial.md")
    _, _, first_run, _, edit, _ = done.printed
    header, _, row = (line.split() for line in first_run.splitlines()[:3])
    assert {"steps", "return", "sum/unserved", "gain"} <= set(header)
    assert not {"games", "replay"} & set(header)
    untrained, trained, *_ = in_process_json("status", "demo")["generations"]
    assert trained["promoted"]
    assert trained["scores"]["return"] > untrained["scores"]["return"] + 20
    assert (trained["env_steps"], row[1], row[-3][0]) == (40_960, "41k", "+")
    assert done.names["order"] in range(11)
    assert "+DEMAND" in edit
    assert sparring.status("bakery").champion == 1

    in_process("report", "demo")
    page = Path("demo.html").read_text()
    assert all(text in page for text in ("explained_variance", ">50k<", "episode of generation 3"))
    assert "<h3>validation</h3>" not in page
    refusal = support.sparring("play", "demo", "--video", "shop.gif", code=2)
    assert "cannot be filmed" in refusal.stderr


@pytest.mark.slow
def test_a_log_teaches_a_policy_that_beats_its_rule():
    done = follow("logs-tutorial.md")
    assert sparring.status("offers").champion == 1
    assert done.names["chosen"].tolist() == [1, 2]


def test_the_cluster_tutorial_compiles_its_pipeline():
    follow("cluster-tutorial.md")
    assert "registry.example.com/team/sparring-cpu:0.2.0" in Path("pipeline.yaml").read_text()


def test_every_recipe_for_choosing_a_method_loads():
    for file in ("rule.py", "train.py", "score.py"):
        Path(file).touch()
    recipes = [yaml.safe_load(text) for _, _, text in blocks("choosing.md")]
    methods = {sparring.load_recipe({"name": "chosen", **recipe}).method for recipe in recipes}
    assert methods == {"ppo", "sac", "selfplay", "goal", "external"}
