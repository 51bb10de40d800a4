"""Several versions of the user's code in one process."""

import importlib
import sys

import gymnasium as gym
import pytest

from sparring.recipe.imports import Code

REGISTERS = (
    "import gymnasium; VALUE = {0}; gymnasium.register('Kiln-v0', lambda: 0, kwargs={{'v': {0}}})"
)


def version(folder, value):
    (folder / "ovens/parts").mkdir(parents=True)
    (folder / "ovens/parts/door.py").write_text(f"VALUE = {value}")
    (folder / "kiln.py").write_text(REGISTERS.format(value))
    (folder / "json.py").write_text("raise SystemExit")
    (folder / "gymnasium").mkdir()  # Such as a folder of logs.
    return Code(folder)


def seen():
    names = "kiln", "ovens.parts.door"
    return [
        *(importlib.import_module(name).VALUE for name in names),
        gym.spec("Kiln-v0").kwargs["v"],
    ]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_each_version_sees_its_own_modules_and_environments_and_leaves_none_behind(tmp_path):
    one, two, path = version(tmp_path / "1", 1), version(tmp_path / "2", 2), list(sys.path)
    for _ in range(2):
        with one.imported():
            assert seen() == [1, 1, 1]
            with two.imported():
                assert seen() == [2, 2, 2]
                assert importlib.import_module("json").dumps(1) == "1"
                assert sys.modules["gymnasium"] is gym
            assert seen() == [1, 1, 1]
        assert sys.path == path
        assert not {"kiln", "ovens", "ovens.parts.door"} & sys.modules.keys()
        assert "Kiln-v0" not in gym.registry
