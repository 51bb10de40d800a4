"""What a Python program does through the names in `sparring`."""

from pathlib import Path

import numpy as np
import pytest

import sparring
from tests.support import sparring_json
from tests.support.counter import write_project


def test_a_dictionary_is_read_as_the_same_file_would_be(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recipe.yaml").write_text("{extends: go-small, store: kept, seed: 3, model: {blocks: 2}}")
    given = {"extends": "go-small", "store": Path("kept"), "seed": np.int64(3)}
    recipe = sparring.load_recipe(given | {"model": {"blocks": 2}}, ["generations=7"])
    assert recipe == sparring.load_recipe("recipe.yaml", ["generations=7"])
    assert (isinstance(recipe, sparring.Recipe), recipe.store) == (True, str(tmp_path / "kept"))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"env": {"id": dict}}, "Name a class or a function as text"),
        ({"seed": float("nan")}, "finite numbers"),
        ({"sead": 1}, "the recipe's dictionary: sead is not a setting"),
    ],
)
def test_a_bad_dictionary_is_refused_with_its_cause(more, message):
    with pytest.raises(sparring.InputError, match=message):
        sparring.load_recipe({"extends": "memory-cartpole"} | more)


def test_a_dictionary_runs_and_its_line_is_read_as_objects(tmp_path):
    project, store = write_project(tmp_path / "project"), tmp_path / "store"
    sparring.run({"extends": project, "name": "mine"}, store)
    line = sparring.status("mine", store)
    assert isinstance(line, sparring.LineView)
    assert (line.champion, [row.state for row in line.generations]) == (1, ["first", "promoted"])
    printed = sparring_json("status", "mine", "--store", store)
    assert line.model_dump(mode="json").items() <= printed.items()
