"""Particular kinds of damage. tests/loop/test_damage.py harms any object of real lines."""

import errno
import os
from pathlib import Path

import pytest

from sparring.common.errors import CorruptError
from sparring.store.line import Line, resolve
from sparring.store.objects import folder
from sparring.store.store import Store
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.repair import repair
from sparring.store.upkeep.verify import verify
from tests.support import sparring, sparring_json
from tests.support.stored_lines import files, grow, plan_next, start


class Unreadable:
    def describe(self, params):
        return {}

    def from_state(self, store, checkpoint):
        return None


@pytest.fixture
def line(tmp_path, monkeypatch):
    """The champions were 0, 1 and 3."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return grow(start(tmp_path), "+-+-")


def path(line, pattern):
    [found] = Path(line.store.uri, "lines", line.name).glob(pattern)
    return found


def test_changes_by_hand_outlive_the_registry(line):
    grow(line, "+", "promotion.approval=manual")
    history.approve(line, None, "")
    history.promote(line, 2, "")
    history.rollback(line, "")
    history.set_pinned(line, True, "")
    before, command = line.registry(), ["repair", "line", "--store", line.store.uri]
    path(line, "registry.json").unlink()

    assert resolve(Store.open(line.store.uri), "line")[1] == 5
    assert "sparring repair line" in sparring("verify", *command[1:], code=1).stderr
    stored, shown = files(line), sparring_json(*command)
    assert files(line) == stored
    assert sparring_json(*command, "--yes") == shown | {"applied": True}
    assert (line.registry(), verify(line).problems) == (before, {})


def test_without_its_twin_the_registry_is_never_begun_again_and_repair_replays_the_runs(line):
    history.rollback(line, "")
    history.set_pinned(line, True, "")
    grow(line, "+")
    before = line.registry()
    for name in ("registry.json", "registry-copy.json"):
        path(line, name).unlink()
    with pytest.raises(CorruptError, match="sparring repair line"):
        line.find_registry()
    repair(line, Unreadable(), apply=True)
    kept = {"champion", "head", "pinned", "waiting", "decision"}
    assert line.registry().model_dump(include=kept) == before.model_dump(include=kept)
    assert line.registry().champions() == [0, 1]


def test_a_lost_champion_is_replaced_by_repair_alone_and_the_history_says_why(line):
    path(line, "000003/train/*/params.safetensors").write_bytes(b"altered")
    plan_next(line)
    actions = repair(line, Unreadable(), apply=True)
    assert [each.action for each in actions] == ["give up", "move", "redo"]
    registry = line.registry()
    assert (registry.champion, registry.history[-1].who) == (1, "sparring repair")
    [aside] = Path(line.store.uri, "damaged").rglob("params.safetensors.*")
    assert aside.read_bytes() == b"altered"
    assert plan_next(line).plan.champion == 1
    assert (verify(line).problems, repair(line, Unreadable(), apply=True)) == ({}, [])


@pytest.mark.parametrize(("verdicts", "successor"), [("++-", 1), ("+--", 3), ("-+", 1), ("+", 0)])
def test_an_untrained_network_follows_a_lost_champion_only_as_the_last_resort(
    tmp_path, verdicts, successor
):
    line = grow(start(tmp_path), verdicts)
    path(line, f"{line.registry().champion:06d}/train/*/params.safetensors").unlink()
    said = " ".join(each.detail for each in repair(line, Unreadable(), apply=True))
    assert line.registry().champion == successor
    assert ("It is untrained" in said) == (successor == 0)
    assert (verify(line).problems, grow(line, "+").registry().champion) == ({}, len(verdicts) + 1)


def test_prune_keeps_what_a_lost_manifest_may_have_named(line):
    weights = path(line, "000001/train/*/params.safetensors")
    path(line, "000001/train.json").unlink()
    path(line, "000004/plan.json").write_bytes(b"")
    for each in files(line):
        os.utime(each, (0, 0))
    assert {each.kind for each in prune(line, 1, apply=True).deletions} == {"report"}
    assert weights.exists()


def test_prune_works_on_a_full_disk(line, monkeypatch):
    size, write = sum(map(len, files(line).values())), folder._write_durably

    def when_there_is_room(path, data):
        if sum(map(len, files(line).values())) >= size and "prunes" in path.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    for number in range(3):  # What a killed step left is large enough to make room.
        line.store.attempt("line/000002/train").write(str(number), bytes(1 << 20))
    size += 3 << 20
    monkeypatch.setattr(folder, "_write_durably", when_there_is_room)
    assert "checkpoint" in {each.kind for each in prune(line, 1, apply=True).deletions}
    assert verify(line).problems == {}


def test_another_lines_damage_stops_nothing_here(line):
    other = start(line.store.uri, "other")
    path(other, "000000/plan.json").write_bytes(b"")
    line = Line(Store.open(line.store.uri), "line")
    assert "checkpoint" in {each.kind for each in prune(line, 1, apply=True).deletions}
    assert line.store.passed_over == verify(line).problems == {}
