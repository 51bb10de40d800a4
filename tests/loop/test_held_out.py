"""Held-out logs whose rows the line trains on, though the bytes differ."""

import json

import pytest

from sparring import load_recipe
from sparring.common.errors import InputError
from sparring.loop.datasets import ingest
from sparring.loop.held_out import hold_out
from sparring.loop.run import provenance
from sparring.store.objects.folder import Folder
from tests.support.counter import counter, write_project
from tests.support.logs import EPISODES, Logs, episode
from tests.support.loop import run_generations, start


@pytest.mark.parametrize(
    ("held", "shared"),
    [([1, 2], True), ([2], True), ([0, 1, 2, 3], True), ([3], False)],
    ids=["the same", "a part", "more", "others"],
)
def test_rows_that_are_trained_on_cannot_be_held_out_in_another_format(tmp_path, held, shared):
    logs, folder = Logs(tmp_path), tmp_path / "held"
    logs.write("log.csv", episode(1, 20) + episode(2, 20))
    folder.mkdir()
    rows = [row for number in held for row in episode(number, 20)]
    (folder / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "customers.csv").write_text("name\nAda\n")
    recipe = load_recipe(
        {
            "name": "shop",
            "method": "sac",
            "env": logs.env,
            "data": {"sources": [str(logs.folder)], "columns": EPISODES},
            "evaluate": {"command": ["true"], "data": [str(folder)]},
        }
    )
    origin = provenance(recipe, "test")
    datasets = [each.id for each in ingest(logs.line, recipe, origin, lambda *_: None)]
    arguments = logs.line, recipe, None, datasets, origin, lambda *_: None
    if shared:
        with pytest.raises(InputError, match=r"test\.jsonl shares its rows with .*log\.csv"):
            hold_out(*arguments)
    else:
        assert hold_out(*arguments)


def test_new_held_out_files_are_checked_against_all_ancestors_in_a_few_reads(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    path, data, held = write_project(tmp_path / "code"), tmp_path / "data", tmp_path / "held"
    data.mkdir(), held.mkdir()
    (path.parent / "score.py").write_text(
        "import os\nopen(os.environ['SPARRING_SCORES'], 'w').write('{\"return\": 1}\\n' * 30)"
    )
    recipe = counter(
        path, f"data.sources=[{data}]", f"evaluate.data=[{held}]", "evaluate.gate={}", gain=1
    )
    for night in range(5):
        (data / "today").write_text(f"trained {night}")
        (held / "today").write_text(f"held {night}")
        line = run_generations(recipe, tmp_path / "store")
    (held / "today").write_text("trained 0")
    read, real = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda self, key: read.append(key) or real(self, key))

    with pytest.raises(InputError, match="has been trained on"):
        start(recipe, line.store.uri)

    assert not any("/000002/" in key for key in read)
