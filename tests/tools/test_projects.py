"""init, schema, lines, --version and completion."""

import jsonschema
import pytest

from sparring.common.errors import InputError
from sparring.common.version import release
from sparring.recipe.json_schema import recipe_schema
from sparring.recipe.loading import builtin_recipes, load_recipe
from sparring.recipe.loading.yaml12 import read_yaml
from sparring.store.store import Store
from sparring.tools.lines import list_lines
from sparring.tools.projects import templates, write_project
from tests.support import ROOT, counter, sparring, sparring_json
from tests.support.loop import start


@pytest.fixture(scope="module")
def validator():
    schema = recipe_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_takes_every_recipe_as_written_and_as_stored(validator):
    others = [*ROOT.glob("examples/*/recipe.yaml"), *ROOT.glob("src/*/templates/*/recipe.yaml")]
    for path in [*builtin_recipes().values(), *others]:
        validator.validate(read_yaml(path).plain())
        validator.validate(load_recipe(path).to_json())
    validator.validate({"method": "goal", "data": {"sources": "one"}})


@pytest.mark.parametrize(
    "recipe",
    [
        {"method": "nope"},
        {"extends": "go-small", "train": {"lr": 1}},
        {"method": "selfplay", "generations": 0},
        {"method": "external", "train": {"steps": 1}},
        {"method": "memory", "env": {"name": "cartpole", "id": "CartPole-v1"}},
    ],
)
def test_the_schema_finds_mistakes(validator, recipe):
    assert not validator.is_valid(recipe)


@pytest.mark.parametrize("template", templates())
def test_a_project_is_named_after_its_folder_and_overwrites_nothing(tmp_path, template):
    recipe = load_recipe(write_project(tmp_path / "123", template)["recipe"])
    method = {"game": "selfplay", "production": "sac"}.get(template, template)
    assert (recipe.name, recipe.method, recipe.code) == ("123", method, str(tmp_path / "123"))
    with pytest.raises(InputError, match=r"already has .*recipe\.yaml"):
        write_project(tmp_path / "123", template)


@pytest.mark.slow
def test_the_external_template_learns_as_it_stands(tmp_path):
    sparring("init", "demo", "--template", "external", cwd=tmp_path)
    status = sparring_json("run", "demo/recipe.yaml", "--smoke", cwd=tmp_path)
    untrained, trained = (row["scores"]["return"] for row in status["generations"])
    assert trained > 10 * untrained
    [row] = sparring_json("lines", cwd=tmp_path)
    assert (row["name"], row["method"], row["champion"]) == ("demo-smoke", "external", 1)


def test_a_damaged_line_hides_no_other_and_names_are_completed(tmp_path):
    project, store = counter.write_project(tmp_path / "project"), tmp_path / "store"
    for name in ("broken", "whole"):
        start(counter.counter(project, f"name={name}"), store)
    (store / "lines/broken/000000/train.json").write_text("{}")
    broken, whole = list_lines(Store.open(str(store)))
    assert "checksum" in broken["problem"]
    assert (whole["champion"], whole["problem"]) == (0, None)

    def complete(words):
        typed = {"COMP_WORDS": f"sparring {words}", "COMP_CWORD": "2"}
        asked = typed | {"_SPARRING_COMPLETE": "complete_bash"}
        return sparring(cwd=tmp_path, env=asked).stdout.split()

    assert complete("status w") == ["whole"]
    assert complete("run pro") == ["project/counter.yaml"]


def test_version():
    assert sparring("--version").stdout.startswith(f"sparring {release()}")
