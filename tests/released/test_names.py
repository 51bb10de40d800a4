"""The release's import paths, signatures, flags and recipe keys."""

import json
from importlib import import_module

import pytest

from sparring.released.paths import MOVED
from tests.released import surface


def accepts(old, new):
    """Whether every call that fitted the old parameters fits the new."""
    if old is None:
        return True
    kinds = {kind for _, kind, _ in new}
    by_place = [name for name, kind, _ in old if kind.startswith("POSITIONAL")]
    now_by_place = [name for name, kind, _ in new if kind.startswith("POSITIONAL")]
    if "VAR_POSITIONAL" in kinds:
        now_by_place += by_place[len(now_by_place) :]
    lost = {name for name, *_ in old} - {*by_place, *(name for name, *_ in new)}
    required = [{name for name, _, required in each if required} for each in (old, new)]
    return (
        now_by_place[: len(by_place)] == by_place
        and (not lost or "VAR_KEYWORD" in kinds)
        and required[1] <= required[0]
    )


def test_public_names_keep_their_paths_members_and_parameters(seen):
    for path, old in seen["names"].items():
        new = surface.describe(path)
        assert accepts(old["parameters"], new["parameters"]), path
        assert set(new["abstract"]) <= set(old["abstract"]), path
        for name, parameters in old["members"].items():
            assert name in new["members"], f"{path}.{name}"
            assert accepts(parameters, new["members"][name]), f"{path}.{name}"


def test_every_moved_module_imports_by_its_old_path():
    for old, new in MOVED.items():
        module = import_module(f"sparring.{old}")
        assert module is import_module(f"sparring.{new}") or module.__path__ == [], old


def test_commands_keep_their_flags_and_require_no_more(seen):
    today = surface.commands()
    for command, flags in seen["commands"].items():
        assert set(flags) <= set(today[command]), command
        assert all(flags.get(f) for f, required in today[command].items() if required), command


def leaves(value, path=""):
    if not isinstance(value, dict):
        return {path: value}
    return {p: v for key in value for p, v in leaves(value[key], f"{path}.{key}").items()}


def test_every_key_of_every_built_in_recipe_is_read_and_printed(seen, tmp_path):
    for name, recipe in seen["recipes"].items():
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        printed = surface.cli_json("check", str(tmp_path / "recipe.yaml"))
        assert surface.fields(recipe) <= surface.fields(printed), name
        today = leaves(printed)
        changed = [k for k, v in leaves(recipe).items() if today.get(k) != v and "[" not in str(v)]
        assert not changed, name


@pytest.mark.parametrize("method", surface.METHODS)
def test_built_in_recipes_keep_their_names(seen, method):
    def names(rows):
        return {row["name"] for row in rows if row["method"] == method}

    assert names(seen["recipes"].values()) <= names(surface.cli_json("recipes"))
