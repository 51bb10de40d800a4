import subprocess
import sys

import pytest

from sparring.recipe.loading import builtin_recipes, load_recipe, recipe_from_json
from sparring.recipe.loading.yaml12 import dump_yaml
from tests.support import sparring, sparring_json


@pytest.mark.parametrize("name", builtin_recipes())
@pytest.mark.parametrize("smoke", [False, True])
def test_built_in_recipes_survive_json_and_yaml(write, name, smoke):
    recipe = load_recipe(name, smoke=smoke)
    assert recipe.name == name + "-smoke" * smoke
    assert recipe_from_json(recipe.to_json()).sha256() == recipe.sha256()
    assert load_recipe(write("again.yaml", dump_yaml(recipe.to_json()))).sha256() == recipe.sha256()


def test_a_folder_does_not_hide_a_built_in_recipe(write):
    write("go-small/README.md", "An export.")
    assert load_recipe("go-small").method == "selfplay"
    assert load_recipe(write("mine.yaml", "extends: go-small")).name == "mine"


def test_recipes_lists_every_built_in():
    recipes = [load_recipe(name) for name in builtin_recipes()]
    listed = sparring_json("recipes")
    learns = {row["name"]: row.pop("learns") for row in listed}
    assert (learns["memory-tmaze"], learns["memory-tmaze-long"]) == ("yes", "not shown")
    assert listed == [
        recipe.model_dump(include={"name", "method", "description"}) for recipe in recipes
    ]
    assert "go-small" in sparring("recipes").stdout


def test_what_check_prints_loads_to_the_same_recipe(write):
    write("r.yaml", "extends: go-small\ndata: {sources: games}")
    arguments = ["check", "r.yaml", "name=1e3", f"description=[b]囲碁: {'long ' * 60}\n"]
    write("elsewhere/printed.yaml", sparring(*arguments).stdout)
    assert load_recipe("elsewhere/printed.yaml").to_json() == sparring_json(*arguments)


def test_a_fault_exits_2_with_nothing_on_standard_output(write):
    result = sparring("check", write("r.yaml", "method: toy\nsede: 1"), "--json", code=2)
    assert result.stdout == ""
    assert "r.yaml:2: sede is not a setting. Did you mean seed?" in result.stderr


def test_no_methods_settings_import_anything_slow():
    one_of_each = {load_recipe(name).method: name for name in builtin_recipes()}
    commands = [["recipes"], *(["check", name] for name in one_of_each.values())]
    program = (
        "import sys; from sparring.cli import app\n"
        f"for arguments in {commands}: assert not app(arguments, standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    imported = set(done.stderr.split())
    assert "sparring.methods.selfplay.settings" in imported
    assert not imported & {"jax", "kfp", "wandb", "tensorflow_datasets"}
