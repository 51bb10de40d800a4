import os
import shutil

import pytest

from sparring.common.errors import InputError
from sparring.store.line import Line
from sparring.store.objects.folder import Folder
from sparring.store.records.checksummed_json import Document, seal
from sparring.store.store import Store
from sparring.store.upkeep.inventory import take_inventory
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify
from tests.support import sparring, sparring_json
from tests.support.stored_lines import add_dataset, files, grow, plan_next, start


@pytest.fixture
def line(tmp_path):
    line = start(tmp_path)
    grow(line, "+--", datasets=[add_dataset(line, "games")])
    prune(line, 1, apply=True)
    return line


def key_of(line, path):
    return str(path.relative_to(line.store.uri))


def test_the_command_names_each_bad_object_and_exits_1(line):
    command = ["verify", "line", "--store", line.store.uri]
    whole = sparring_json(*command)
    assert (whole["ok"], whole["objects"], whole["problems"]) == (True, len(files(line)), [])
    damaged, lost = [path for path in files(line) if path.name == "match-0.sgf"][:2]
    damaged.write_bytes(b"(;SZ[9])")
    lost.unlink()
    problems = sparring_json(*command, code=1)["problems"]
    assert [each["key"] for each in problems] == [key_of(line, damaged), key_of(line, lost)]
    result = sparring(*command, code=1)
    assert f"{damaged} does not match its checksum" in result.stdout
    assert f"{lost} is missing" in result.stdout
    assert "2 damaged or missing objects" in result.stderr


def test_damage_to_any_object_names_that_object_alone(line):
    beat = Document(beat="1")
    line.store.objects.put("lines/line/000004/heartbeat", seal(beat))  # As Sparring 0.1 left it.
    for path, data in files(line).items():
        path.write_bytes(data[:-1])
        assert list(verify(line).problems) == [key_of(line, path)]
        path.write_bytes(data)
    assert verify(line).problems == {}


def test_the_loss_of_any_object_that_another_names_is_noticed(line):
    unnoticed = []
    for path, data in files(line).items():
        path.unlink()
        if key_of(line, path) not in verify(line).problems:
            unnoticed.append(path)
        path.write_bytes(data)
    # Nothing names a run's outcome, and the next run writes the newest row and the copy again.
    names = [path.parent.name if "outcomes" in path.parts else path.name for path in unnoticed]
    assert names == ["promote.json", "outcomes", "outcomes", "outcomes", "registry-copy.json"]


def test_a_line_verifies_after_each_write_of_its_life(tmp_path, monkeypatch):
    """So it does after a kill at any moment, since a write is whole or absent."""
    line, seen = Line(Store.open(str(tmp_path)), "line"), []
    with pytest.raises(InputError, match="no line 'line'"):
        verify(line)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for name in ("put", "create", "replace", "delete"):

        def checked(*arguments, real=getattr(Folder, name)):  # noqa: B008
            real(*arguments)
            seen.append(verify(line))

        monkeypatch.setattr(Folder, name, checked)
    grow(start(tmp_path), "+-")
    work = plan_next(line)
    snapshot = work.attempt("snapshot-0000000001")
    snapshot.write("state/a", b"a")
    line.store.remove(work.commit(snapshot, "snapshot", [], {}))
    assert len(seen) > 40
    assert [found.problems for found in seen if found.problems] == []
    assert (max(found.leftovers for found in seen), seen[-1].leftovers) == (3, 0)


def test_a_prune_beside_verify_is_no_damage(line, monkeypatch):
    def list_then_prune(line):
        inventory = take_inventory(line)
        assert prune(line, 1, apply=True).deletions
        return inventory

    grow(line, "---")
    monkeypatch.setattr("sparring.store.upkeep.verify.take_inventory", list_then_prune)
    assert verify(line).problems == {}


def test_a_fork_needs_its_origins_manifest_only_while_that_line_is_there(line, tmp_path):
    fork = start(tmp_path, "fork", parent="line/000001/train")
    (tmp_path / "lines/line/000001/train.json").unlink()
    assert list(verify(fork).problems) == ["lines/line/000001/train.json"]
    shutil.rmtree(tmp_path / "lines/line")
    assert verify(fork).problems == {}
