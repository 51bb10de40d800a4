import dataclasses
import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import sparring
from sparring import api
from tests.support import ROOT

POLE = {"name": "pole", "method": "ppo", "env": {"id": "CartPole-v1"}, "train": {"env_steps": 9999}}
OVERVIEW = (ROOT / "docs/api.md").read_text()
ROWS = re.findall(r"^\| \[([\w ]+)\]\S+ \| (`.*) \|$", OVERVIEW, re.MULTILINE)
DOCUMENTED = {topic: re.findall(r"`(\w+)`", names) for topic, names in ROWS}


def test_the_documented_names_are_the_ones_that_import():
    assert sorted(name for names in DOCUMENTED.values() for name in names) == sorted(api.__all__)
    assert all(getattr(api, name) for name in dir(api))
    with pytest.raises(ImportError):
        from sparring.api import build_method  # noqa: F401


def test_settings_and_errors_import_no_jax():
    names = ", ".join(DOCUMENTED["Recipes and settings"] + DOCUMENTED["Errors"])
    program = f"import sys; from sparring.api import {names}; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def _ours(cls):
    return [each for each in cls.__mro__ if each.__module__.startswith("sparring.")]


def _unexplained(found):
    """By Python's own view of a class, and by the text that `help` prints."""
    text = pydoc.render_doc(found, renderer=pydoc.plaintext)
    own = (found.__doc__ or "").partition("\n\nFields:")[0].strip()
    if not own.endswith(".") or own.splitlines()[0] not in text:
        yield "itself"
    if not isinstance(found, type):
        return
    members = {
        name for each in _ours(found) for name in [*vars(each), *inspect.get_annotations(each)]
    }
    for name in sorted(members - {"model_config", "model_post_init"}):
        if name[0] == "_" or re.search(rf"^[ |]+{name}: \S", text, re.MULTILINE):
            continue
        versions = [vars(each)[name] for each in _ours(found) if name in vars(each)]
        functions = [v for v in versions if inspect.isroutine(v) or isinstance(v, property)]
        if not any(function.__doc__ for function in functions):
            yield name


def test_help_explains_every_public_name_with_its_methods_and_fields():
    missing = {
        name: lacking
        for module in (sparring, api)
        for name in module.__all__
        if (lacking := list(_unexplained(getattr(module, name))))
    }
    assert missing == {}
    assert "critic" in api.Gathered.last_value.__doc__
    assert set(sparring.__all__) <= set(dir(sparring))


def test_that_check_notices_what_is_not_explained():
    @dataclasses.dataclass
    class Bare:
        __module__ = "sparring.nowhere"
        size: int

        def grow(self): ...

    assert list(_unexplained(Bare)) == ["itself", "grow", "size"]


def test_light_commands_read_no_source_for_docstrings():
    program = "import sys, sparring.cli; assert 'sparring.common.docstrings' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "source", ["go-small", "goal-tabletop", "memory-tmaze", "meta-chain", POLE]
)
def test_a_recipe_can_be_loaded_again_with_overrides(source):
    recipe = sparring.load_recipe(source)
    assert sparring.load_recipe(recipe) == recipe
    assert sparring.load_recipe(recipe, ["seed=7"]) == sparring.load_recipe(source, ["seed=7"])
    assert sparring.load_recipe(recipe, smoke=True).name == f"{recipe.name}-smoke"


@pytest.mark.parametrize("function", [sparring.load_recipe, sparring.run, sparring.status])
@pytest.mark.parametrize("wrong", [None, 7, ["go-small"], b"go-small"])
def test_what_is_no_recipe_is_refused_by_name(function, wrong):
    with pytest.raises(sparring.InputError, match=f"not {type(wrong).__name__}"):
        function(wrong)
