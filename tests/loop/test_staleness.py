"""A replay ends with the environment that it was gathered in, and a run tells of the change."""

import pytest

from sparring.loop.generation import next_plan, write_plan
from sparring.loop.run import Run
from sparring.recipe.loading import load_recipe
from sparring.reporting.events import sent_to
from sparring.store.code import with_stored_code
from sparring.store.generations import first_decision
from sparring.store.line import Line
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Registry
from sparring.store.store import Store
from tests.support import in_process
from tests.support.counter import TRAIN, counter, write_project
from tests.support.loop import run_generations

FILES = {
    "recipe.yaml": "{name: stall, method: sac, env: {id: 'stall:Stall'}}",
    "stall.py": "import prices\nDEMAND = 'demand.csv'",
    "prices.py": "",
    "demand.csv": "1",
    "plot.py": "import stall",
    "README.md": "",
    "results.csv": "",
}


@pytest.mark.parametrize(
    ("edit", "keeps"),
    [
        *((name, False) for name in ("stall.py", "prices.py", "demand.csv", "env.options.fee=2")),
        *((name, True) for name in ("plot.py", "README.md", "results.csv", "env.workers=2")),
        ("simulator.max_copies=2", True),
    ],
)
def test_only_an_edit_of_the_environment_empties_the_replay(tmp_path, edit, keeps):
    line, folder = Line(Store.open(str(tmp_path / "store")), "stall"), tmp_path / "project"
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)

    def run(*overrides):
        recipe = with_stored_code(load_recipe(folder / "recipe.yaml", overrides), line.store)
        return Run("test", line.store.uri, recipe, 1, [])

    empty = {"parent": None, "champion": 0, "collector": None, "changed": {}, "datasets": []}
    write_plan(line, 1, run(), Plan(replay=[1], rollbacks=0, **empty))
    line.start(
        Registry(revision=0, champion=0, head=1, decision=first_decision("test"), history=[])
    )
    if edit in FILES:
        (folder / edit).write_text(f"{FILES[edit]}\nedited = True")

    (notes := tmp_path / "notes").touch()
    with sent_to(notes):
        assert next_plan(run(*[edit] * (edit not in FILES)), 2).replay == [1] * keeps + [2]
    assert (edit.partition("=")[0] in notes.read_text()) != keeps


@pytest.mark.parametrize("env", ["{id: 'stall.env:Stall'}", "{id: Cart-v0, wrappers: ['stall:W']}"])
@pytest.mark.parametrize(
    ("edit", "keeps"),
    [("env.py", False), ("demand.csv", False), ("plot.py", True), ("__pycache__/env.pyc", True)],
)
def test_an_edit_of_an_installed_environment_empties_it_too(
    tmp_path, monkeypatch, env, edit, keeps
):
    line, package = Line(Store.open(str(tmp_path / "store")), "stall"), tmp_path / "site/stall"
    (package / "__pycache__").mkdir(parents=True)
    files = {"__init__.py": "from stall import env", "env.py": "DEMAND = 'demand.csv'"}
    for name, text in (files | {"demand.csv": "1"}).items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(package.parent)
    (path := tmp_path / "project/recipe.yaml").parent.mkdir()
    path.write_text(f"{{name: stall, method: sac, env: {env}}}")
    run = Run("test", line.store.uri, with_stored_code(load_recipe(path), line.store), 1, [])
    empty = {"parent": None, "champion": 0, "collector": None, "changed": {}, "datasets": []}
    write_plan(line, 0, run, Plan(replay=[], rollbacks=0, **empty))
    start = Registry(revision=0, champion=0, head=0, decision=first_decision("test"), history=[])
    line.start(start)
    write_plan(line, 1, run, next_plan(run, 1).model_copy(update={"parent": None}))
    line.update(lambda registry: registry.model_copy(update={"head": 1}))
    (package / edit).write_text("edited = True")

    (notes := tmp_path / "notes").touch()
    with sent_to(notes):
        assert next_plan(run, 2).replay == [1] * keeps + [2]
    assert ("the package stall" in notes.read_text()) != keeps


def test_a_run_tells_that_the_world_has_changed_since_the_run_before(tmp_path):
    recipe, notes = write_project(tmp_path / "project"), tmp_path / "notes"
    with sent_to(notes):
        run_generations(counter(recipe, "evaluate.params.wind=1", gain=1), tmp_path / "store")
        assert "The world" not in notes.read_text()
        run_generations(counter(recipe, "evaluate.params.wind=2", gain=1), tmp_path / "store")
    assert notes.read_text().count("The world changed (evaluate.params.wind)") == 1


def test_a_run_and_status_say_the_same_of_an_edit_that_is_undone(tmp_path):
    recipe, notes = write_project(tmp_path / "project"), tmp_path / "notes"
    store, trainer = tmp_path / "store", recipe.with_name("train.py")
    for text in (TRAIN, TRAIN.replace('+ params["gain"]', '- params["gain"]')):
        trainer.write_text(text)
        run_generations(counter(recipe, gain=1), store)
    trainer.write_text(TRAIN)
    in_process("rollback", "counter", "--head-only", "--store", store)
    with sent_to(notes):
        run_generations(counter(recipe, gain=1), store)
    assert "The world" not in notes.read_text()
    assert (said := "The code changed, but the champion scores") in notes.read_text()
    assert in_process("status", "counter", "--store", store).stdout.count(said) == 2
