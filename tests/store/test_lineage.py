import shutil
import subprocess
import sys

import pytest

from sparring.common.errors import InputError
from sparring.store.code import with_stored_code
from sparring.store.code_diff import diff_code
from sparring.store.generations import read_rows
from sparring.store.lineage import trace
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from tests.support import program, sparring, sparring_json
from tests.support.stored_lines import add_dataset, grow, recipe_of, start

FASTER = "train.learning_rate=0.0123"


def references(lineage):
    return [checkpoint["reference"] for checkpoint in lineage.checkpoints]


def test_lineage_follows_parents_past_a_rollback_and_across_a_fork(tmp_path, monkeypatch):
    origin = grow(start(tmp_path, "origin"), "++-")
    history.rollback(origin, "")
    grow(origin, "-+")
    fork = start(tmp_path, "fork", parent="origin/000004/train")
    data = add_dataset(fork, "games")
    monkeypatch.setenv("SPARRING_IMAGE", "example/sparring@sha256:abc")
    grow(fork, "+", FASTER, datasets=[data])

    found = sparring_json("lineage", "fork", "--store", tmp_path)
    own, *ancestors = found["checkpoints"]
    assert [each["reference"] for each in ancestors] == [
        "fork@0",
        "origin@4",
        "origin@1",
        "origin@0",
    ]
    assert [each["promoted"] for each in ancestors] == [True, False, True, True]
    assert (own["champion"], own["episodes"], own["datasets"]) == (True, 10, [data])
    assert own["verdict"] == {"passed": True, "reason": "the gate said +"}
    assert own["changed"]["train.learning_rate"][1] == 0.0123
    recipe, true = found["recipes"][own["recipe_sha256"]], recipe_of("fork", FASTER).to_json()
    assert (recipe.keys(), recipe["train"]) == (true.keys(), true["train"])
    assert [(step["stage"], step["run_id"]) for step in own["steps"]] == [
        (stage, "run-1") for stage in ("plan", "collect", "collect", "train", "evaluate", "promote")
    ]
    assert found["datasets"][data]["run_id"] == "run-ingest"
    assert found["missing"] is None

    text = sparring("lineage", "fork@1", "--store", tmp_path).stdout
    facts = ["fork@1 (champion)", own["params_sha256"], "-> 0.0123", "30 episodes from 3 files"]
    facts += ["example/sparring@sha256:abc", own["steps"][0]["code_version"], "origin@4", "run-4"]
    assert [fact for fact in facts if fact not in text] == []


def test_the_trail_ends_at_a_deleted_line_even_if_its_name_is_used_again(tmp_path):
    start(tmp_path, "a")
    fork = start(tmp_path, "b", parent="a/000000/train")
    shutil.rmtree(tmp_path / "lines/a")
    assert (references(trace(fork, 0)), trace(fork, 0).missing) == (["b@0"], "a/000000/train")
    again = trace(start(tmp_path, "a", parent="b/000000/train"), 0)
    assert (references(again), again.missing) == (["a@0", "b@0"], "a/000000/train")


def test_lineage_outlives_pruning_and_a_kill_before_the_promote_manifest(tmp_path):
    line = grow(start(tmp_path), "--+")
    prune(line, 1, apply=True)
    (tmp_path / "lines/line/000003/promote.json").unlink()
    found = trace(line, 3).checkpoints
    assert [each["pruned"] for each in found] == [False, True, True, False]
    assert (found[0]["promoted"], found[0]["reason"]) == (True, "the gate said +")


def test_a_line_may_be_longer_than_the_stack_is_deep(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    line = grow(start(tmp_path), "-" * 130)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(120)
    try:
        found = trace(line, 130)
    finally:
        sys.setrecursionlimit(limit)
    assert references(found) == [f"line@{number}" for number in range(130, -1, -1)]
    assert trace(line, 130, limit=3).checkpoints == found.checkpoints[:3]


def test_private_values_are_not_printed(tmp_path):
    private = ["notify.url=http://127.0.0.1/hunter2", "mlflow.uri=http://hunter2.example"]
    line = grow(start(tmp_path), "+", *private)
    for said in map(str, [trace(line, 1), read_rows(line, line.registry())]):
        assert ("mlflow.uri" in said, "hunter2" in said) == (True, False)


def with_code(line, folder, files):
    """Adds a generation whose code is these files."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    recipe = recipe_of("line").model_copy(update={"code": str(folder)})
    grow(line, "+", f"code={with_stored_code(recipe, line.store).code}")


def test_the_diff_of_two_generations_code_is_a_patch_that_git_applies(tmp_path):
    line, old, new = start(tmp_path / "store"), tmp_path / "old", tmp_path / "new"
    same = {"same.py": b"x = 1\n"}
    with_code(line, old, same | {"a b.py": b"1\n\t2\n3", "gone.py": b"0\n", "t.bin": b"\0a"})
    texts = same | {"a b.py": b"1\n\ttwo\n3", "sub/new.py": "é\n".encode()}
    with_code(line, new, texts | {"t.bin": b"\0b"})
    store = ("--store", line.store.uri)
    assert "lineage line@2 --diff line@1" in sparring("lineage", "line", *store).stdout
    patch = sparring("lineage", "line@2", "--diff", 1, *store).stdout
    assert "t.bin was changed: it is a binary file." in patch
    subprocess.run([program("git"), "apply"], input=patch, text=True, cwd=old, check=True)
    assert {str(path.relative_to(old)): path.read_bytes() for path in old.rglob("*.py")} == texts
    assert diff_code((line, 2), (line, 2)).files == []
    with pytest.raises(InputError, match="set no `code`"):
        diff_code((line, 0), (line, 0))


def test_the_diff_shows_no_credential_that_is_already_stored(tmp_path, monkeypatch):
    line = start(tmp_path / "store")
    with_code(line, tmp_path / "code", {"a.py": b"key = 'Zq7Zq7Zq7Zq7'\n", "b.py": b""})
    monkeypatch.setenv("SHOP_TOKEN", "Zq7Zq7Zq7Zq7")
    found = diff_code((line, 0), (line, 1))
    assert [file.name for file in found.files] == ["a.py", "b.py"]
    assert "Zq7" not in str(found)
