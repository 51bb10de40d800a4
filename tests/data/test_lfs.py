"""What a clone without Git LFS leaves, and other files in no format that is read."""

import re
import shutil

import pytest

from sparring.cli.data import inspect
from sparring.common.errors import InputError
from sparring.data.formats import find_datasets
from tests.support import ROOT
from tests.support.rlds import numbered, write_dataset

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"


def read(folder):
    [dataset] = find_datasets(str(folder))
    for part in dataset.parts("train", dataset.features()):
        for episode in part.read():
            for column in episode.values():
                list(column)


@pytest.mark.parametrize("kind", ["v2", "v3", "rlds"])
def test_any_file_of_a_dataset_that_is_a_pointer_is_named(kind, tmp_path):
    if kind == "rlds":
        folder = write_dataset(tmp_path, "arm", {"train": [numbered(0, 3)]})
    else:
        folder = shutil.copytree(ROOT / "tests/data/lerobot" / kind, tmp_path / "arm")
    files = [each for each in folder.rglob("*") if each.is_file() and "stats" not in each.name]
    assert len(files) >= 3
    for file in files:
        whole, said = file.read_bytes(), f"{re.escape(str(file))} is a Git LFS pointer.*lfs pull"
        file.write_text(POINTER)
        with pytest.raises(InputError, match=said):
            read(folder)
        with pytest.raises(InputError, match=said):
            inspect(str(folder))
        file.write_bytes(whole)


@pytest.mark.parametrize("name", ["game.sgf", "games.tar.gz", "log.csv"])
def test_a_single_pointer_is_named(name, tmp_path):
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(InputError, match="is a Git LFS pointer"):
        inspect(str(tmp_path / name))


@pytest.mark.parametrize("source", ["notes.txt", ""])
def test_inspect_lists_the_formats_that_it_reads(source, tmp_path):
    (tmp_path / "notes.txt").write_text("Nothing to learn from.\n")
    with pytest.raises(InputError) as raised:
        inspect(str(tmp_path / source))
    assert all(name in str(raised.value) for name in ("SGF", "RLDS", "LeRobot", "Minari"))
    assert "no SGF game" not in str(raised.value)
