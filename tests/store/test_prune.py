import os
import random
import shutil
from pathlib import Path

import pytest

from sparring.common.errors import InputError, StoreError
from sparring.store.generations import read_rows
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.upkeep import history
from sparring.store.upkeep.gone import pruned_ids
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify
from tests.support import sparring, sparring_json
from tests.support.stored_lines import add_dataset, files, grow, plan_next, start, train


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def line(tmp_path):
    """The champions were 0, 1, 4 and 8. The replay window is two generations."""
    return grow(start(tmp_path / "store"), "+--+---+----")


def having(line, name):
    """The generations in which a file of this name is left."""
    folder = Path(line.store.uri, "lines", line.name)
    return {int(path.relative_to(folder).parts[0]) for path in folder.glob(f"0*/**/{name}")}


def test_prune_shows_what_it_would_delete_and_then_deletes_that(line):
    command = ["prune", "line", "--keep", 1, "--store", line.store.uri]
    before = files(line)
    shown = sparring_json(*command)
    text = sparring(*command).stdout
    assert files(line) == before
    assert "2-3, 5-7, 9-11" in text
    assert "--yes" in text

    assert sparring_json(*command, "--yes") == shown | {"applied": True}
    gone = before.keys() - files(line).keys()
    assert len(gone) == sum(deletion["objects"] for deletion in shown["deleted"])
    assert sum(len(before[path]) for path in gone) == shown["bytes"]
    assert having(line, "params.safetensors") == having(line, "arrays.json") == {0, 1, 4, 8, 12}
    # The head's window, the champion's, and that of the champion before.
    assert having(line, "games.npz") == {11, 12, 7, 8, 3, 4}
    assert having(line, "metrics.jsonl") == having(line, "train.json") == set(range(13))
    assert having(line, "match-0.sgf") == having(line, "collect-0001.json") == set(range(1, 13))
    [report] = [path for path in files(line) if path.name == "report.html"]
    assert report.parts[-3].endswith("run-12")
    assert pruned_ids(line) == {deletion["id"] for deletion in shown["deleted"]}
    assert len(read_rows(line, line.registry())) == 13
    assert (verify(line).problems, verify(line).pruned) == ({}, len(gone))

    after = files(line)
    assert prune(line, 1, apply=True).deletions == []
    assert files(line) == after


def test_keep_defaults_to_the_newest_recipes_retention(line):
    command = ["prune", "line", "--store", line.store.uri]
    assert sparring_json(*command)["keep"] == 10
    grow(line, "-", "retention.keep_generations=3")
    kept = sparring_json(*command)["kept"]
    assert [each["id"] for each in kept if each["reason"] == "recent"] == [
        "line/000011/train",
        "line/000012/train",
    ]
    sparring(*command, "--keep", 0, code=2)


def test_rolled_back_champions_forks_and_what_an_unfinished_generation_reads_stay(line):
    start(line.store.uri, "fork", parent="line/000006/train")
    train(plan_next(line))
    history.rollback(line, "")
    kept = prune(line, 1, apply=True).kept
    assert having(line, "params.safetensors") == {0, 1, 4, 6, 8, 12, 13}
    assert having(line, "games.npz") == {1, 3, 4, 11, 12}
    assert kept["line/000006/train"] == "fork was forked from it"


def test_training_goes_on_without_a_replay_that_was_pruned(line):
    prune(line, 1, apply=True)
    history.rollback(line, "")
    assert {shard.generation for shard in plan_next(line).experience.episodes} == {4}
    grow(line, "-")
    history.rollback(line, "")
    assert plan_next(line).experience.episodes == []


def test_only_datasets_that_no_plan_will_read_go(tmp_path, monkeypatch):
    line = start(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("sparring.store.store.timestamp", lambda: "2020-01-01T00:00:00+00:00")
        old, current = add_dataset(line, "old"), add_dataset(line, "current")
    grow(line, "+", datasets=[old])
    grow(line, "-", datasets=[current])
    add_dataset(line, "unplanned")
    with monkeypatch.context() as patch:
        patch.setattr("sparring.store.upkeep.prune._delete", lambda *_: None)
        prune(line, 1, apply=True)
    assert old in pruned_ids(line)

    # That prune got no further than its record, so a run could take the dataset up again.
    grow(line, "-", datasets=[old, current])
    add_dataset(line, "also-unplanned")
    prune(line, 1, apply=True)
    assert not {old, current, "line/datasets/also-unplanned"} & pruned_ids(line)
    grow(line, "-", datasets=[current])
    prune(line, 1, apply=True)
    left = {(path.parts[-3], path.name) for path in files(line) if "datasets" in path.parts}
    assert {("current", "games.npz"), ("old", "files.json")} <= left
    assert ("old", "games.npz") not in left


def test_leftovers_go_once_they_can_no_longer_win(line):
    work, objects = plan_next(line), line.store.objects
    for each, name in ((work.other(12), "dead"), (work, "alive")):
        each.attempt("train").write(name, b"x")
        each.attempt("snapshot-0000000001").write(name, b"x")
        snapshot = each.attempt("snapshot-0000000002")
        snapshot.write(name, b"x")
        each.commit(snapshot, "snapshot", [], {})
        objects.put(f"lines/{each.id('heartbeat')}", b"")  # As Sparring 0.1 left it.
    line.store.attempt("line/datasets/abandoned").write("dead", b"x")
    [abandoned] = [path for path in files(line) if "abandoned" in path.parts]
    abandoned.with_name(".sparring-unfinished-0").write_bytes(b"x")
    for path in abandoned.parent.iterdir():
        os.utime(path, (0, 0))
    objects.put("lines/line/000002/notes.txt", b"someone's own")

    prune(line, 100, apply=True)
    names = [path.name for path in files(line)]
    assert [names.count(name) for name in ("dead", "alive", "notes.txt")] == [0, 3, 1]
    assert having(line, "heartbeat") == having(line, "snapshot-*.json") == {13}
    assert not Path(line.store.uri, "lines/line/datasets").exists()


def test_a_prune_that_is_cut_off_anywhere_is_harmless_and_the_next_finishes_it(tmp_path):
    def blobs(line):
        folder = Path(line.store.uri)
        return {path.relative_to(folder) for path in files(line) if "prunes" not in path.parts}

    def copy(name):
        return Line(Store.open(str(shutil.copytree(tmp_path / "store", tmp_path / name))), "line")

    def cut_off(objects, after):
        calls = iter(range(after))
        for name in ("put", "create", "replace", "delete"):

            def call(*arguments, real=getattr(objects, name)):  # noqa: B008
                if next(calls, None) is None:
                    raise StoreError("cut off")
                return real(*arguments)

            setattr(objects, name, call)

    grow(start(tmp_path / "store"), "---")
    whole = copy("whole")
    writes = 4 + sum(len(each.keys) for each in prune(whole, 1, apply=True).deletions)
    for after in range(writes):
        line = copy(f"cut-{after}")
        cut_off(line.store.objects, after)
        with pytest.raises(StoreError, match="cut off"):
            prune(line, 1, apply=True)
        line = Line(Store.open(line.store.uri), "line")
        assert verify(line).problems == {}
        prune(line, 1, apply=True)
        assert (blobs(line), verify(line).problems) == (blobs(whole), {})


def interrupt_next_swap(line, action):
    objects = line.store.objects

    def replace(*arguments):
        del objects.replace
        action()
        objects.replace(*arguments)

    objects.replace = replace


def test_a_promotion_in_mid_prune_saves_its_checkpoint(line):
    interrupt_next_swap(line, lambda: history.promote(line, 6, ""))
    prune(line, 1, apply=True)
    assert having(line, "params.safetensors") == {0, 1, 4, 6, 8, 12}
    assert "line/000006/train" not in pruned_ids(line)
    assert len(line.store.ids_under("line/prunes/")) == 1


def test_a_prune_in_mid_promotion_refuses_it(line):
    interrupt_next_swap(line, lambda: prune(line, 1, apply=True))
    with pytest.raises(InputError, match="was pruned"):
        history.promote(line, 6, "")
    assert line.registry().champion == 8


def test_nightly_pruning_keeps_two_records_and_every_champion(tmp_path):
    rng, line = random.Random(0), start(tmp_path)
    for _ in range(30):
        grow(line, rng.choice("+--"))
        if rng.random() < 0.2 and len(line.registry().champions()) > 1:
            history.rollback(line, "", line.registry().champions()[-2])
        prune(line, rng.randint(1, 3), apply=True)
        registry = line.registry()
        needed = {registry.head, registry.latest, *(event.champion for event in registry.history)}
        assert needed <= having(line, "params.safetensors")
    assert registry.rollbacks() > 1
    assert verify(line).problems == {}
    assert [path.name for path in files(line)].count("pruned.json.gz") == 2


def test_prune_on_every_backend(uri):
    line = grow(start(uri), "---")
    pruning = prune(line, 1, apply=True)
    keys = [info.key for info in line.store.objects.list()]
    assert [key.split("/")[2] for key in keys if "params" in key] == ["000000", "000003"]
    found = verify(line)
    assert (found.problems, found.objects) == ({}, len(keys))
    assert found.pruned == sum(len(deletion.keys) for deletion in pruning.deletions)
