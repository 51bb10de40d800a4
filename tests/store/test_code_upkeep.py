"""Pruning stored code, and taking credentials out of it."""

import os
import zipfile
from pathlib import Path

import pytest

from sparring.loop.run import Run, provenance
from sparring.recipe.loading import recipe_from_json
from sparring.store import code, code_folder
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.sweeps import Round, SweepRecords
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.repair import repair
from sparring.store.upkeep.verify import verify
from tests.support import sparring, sparring_json
from tests.support.counter import counter, write_project
from tests.support.dial import Dial
from tests.support.loop import run_generations

pytestmark = pytest.mark.usefixtures("dial_method")


class Project:
    """Each version of its code is one word."""

    def __init__(self, folder):
        self.folder, self.store, self.codes = folder / "p", Store.open(str(folder / "store")), {}
        self.folder.mkdir()

    def recipe(self, word, holder="run", name="dial"):
        (self.folder / "word").write_text(word)
        recipe = recipe_from_json({"name": name, "method": "dial", "code": str(self.folder)})
        recipe = code.with_stored_code(recipe, self.store, holder)
        self.codes[recipe.code] = word
        return recipe

    def line(self, words, name="dial"):
        """Generation 0 stays champion, and each later one is rejected."""
        dial = Dial(self.store.uri, name=name, code=self.recipe(words[0], name=name).code)
        for word in words[1:]:
            dial.settings["code"] = self.recipe(word, name=name).code
            dial.grow(-2000)
        return dial.line

    def left(self):
        return "".join(sorted(self.codes[each] for each in code.stored_codes(self.store)))

    def age(self, pattern, days):
        for path in Path(self.store.uri).glob(pattern):
            os.utime(path, (moment := path.stat().st_mtime - days * 86400, moment))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Project(tmp_path)


def is_sound(line):
    return not verify(line).problems and not repair(line, None, apply=False)


def test_code_goes_with_the_last_checkpoint_of_any_line_that_needs_it(project):
    one, other = project.line("abcd"), project.line("xcy", "other")
    shown = prune(one, 1, apply=False)
    assert project.left() == "abcdxy"
    assert prune(one, 1, apply=True) == shown
    assert project.left() == "acdxy"
    prune(other, 1, provenance(project.recipe("y", name="other"), "nightly"), apply=True)
    assert project.left() == "adxy"
    assert is_sound(one)
    assert is_sound(other)
    champions = one.manifest(0, "plan").recipe["code"]
    project.store.objects.delete(code.code_key(champions))
    assert list(verify(one).problems) == [code.code_key(champions)]


def test_code_stays_while_anything_else_names_it(project):
    line = project.line("abcdefg")
    project.recipe("b", "schedule")
    project.recipe("s", "submit")
    Run("retried", project.store.uri, project.recipe("c"), 1, []).save()
    SweepRecords(project.store, "wide").write(Round(number=0, recipe=project.recipe("d").to_json()))
    project.recipe("e", "compile", "another")
    project.age("holds/*/*/*", 1)
    project.recipe("t", "submit")
    project.recipe("u")
    prune(line, 1, apply=True)
    assert project.left() == "abcdegstu"
    project.age("holds/*/*/*", 31)
    prune(line, 1, apply=True)
    assert project.left() == "abcdegtu"


def test_a_schedule_that_left_no_mark_keeps_its_code(project, monkeypatch):
    monkeypatch.setenv("SPARRING_IMAGE", "sparring:1")
    dial = Dial(project.store.uri, code=project.recipe("a").code)
    for word in "bcde":
        if word == "d":
            monkeypatch.delenv("SPARRING_IMAGE")
        dial.settings["code"] = project.recipe(word).code
        dial.grow(-2000)
    prune(dial.line, 1, apply=True)
    assert project.left() == "ace"


def test_no_code_goes_while_a_plan_cannot_be_read(project):
    line = project.line("abc")
    project.line("x", "other")
    project.store.objects.put("lines/other/000000/plan.json", b"damaged")
    prune(line, 1, apply=True)
    assert project.left() == "abcx"


def test_scrub_takes_credentials_from_a_champions_code_and_the_line_goes_on(tmp_path, monkeypatch):
    recipe, store = write_project(tmp_path / "p"), tmp_path / "store"
    for name in ("id_rsa", "login.cfg", "prices.csv"):
        recipe.with_name(name).write_text(f"made up {name}")
    with monkeypatch.context() as unguarded:
        unguarded.setattr(code_folder.CredentialFiles, "reason", lambda *_: None)
        run_generations(counter(recipe), store)
    [archive] = store.glob("code/*")
    before = archive.read_bytes()
    found = sparring_json("scrub", "--store", store)["files"]
    assert [each["name"] for each in found] == ["id_rsa"]
    assert archive.read_bytes() == before

    assert "Removed 2" in sparring("scrub", "*.cfg", "--yes", "--store", store).stdout
    with zipfile.ZipFile(archive) as opened:
        content = b"".join(map(opened.read, opened.namelist()))
    assert content.count(b"made up") == content.count(b"made up prices.csv") == 1
    assert not verify(Line(Store.open(str(store)), "counter")).problems
    recipe.with_name("login.cfg").unlink()
    assert run_generations(counter(recipe), store).registry().champion == 2
