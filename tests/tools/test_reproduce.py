import platform

import pytest

from sparring.common.errors import InputError
from sparring.store.upkeep.prune import prune
from sparring.tools.reproduce import reproduce
from tests.support import sparring
from tests.support.counter import counter, write_project
from tests.support.loop import run_generations, tiny_go


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_uses_the_stored_code_and_names_what_differs(tmp_path, monkeypatch):
    project, store = write_project(tmp_path / "project"), tmp_path / "store"
    run_generations(counter(project, train="skill += int(os.environ['SPARRING_SEED'])"), store)
    line = run_generations(counter(project, train="open(out + '/id', 'w').write(out)"), store)
    project.with_name("train.py").write_text("1 / 0")
    before = contents(store)
    assert all(reproduce(line.store, f"counter@{number}")["identical"] for number in (0, 1))
    shown = sparring("reproduce", "counter@2", "--store", store, code=1).stdout
    assert "files: id\n" in shown

    version = platform.python_version()
    monkeypatch.setattr(platform, "python_version", lambda: "4.0")
    result = reproduce(line.store, "counter@2")
    assert not result["identical"]
    assert result["differences"] == {"libraries": {"python": [version, "4.0"]}}
    assert contents(store) == before


def test_a_pruned_checkpoint_is_reproduced_if_its_parent_is_left(tmp_path):
    project = write_project(tmp_path / "project")
    line = run_generations(counter(project, gain=-1), tmp_path / "store", 3)
    prune(line, 1, apply=True)
    assert reproduce(line.store, "counter@1")["identical"]
    with pytest.raises(InputError, match="from counter/000001/train, which is pruned"):
        reproduce(line.store, "counter@2")


@pytest.mark.slow
def test_self_play_collects_again_and_reads_the_same_replay(tmp_path):
    line = run_generations(tiny_go(), tmp_path, 2)
    result = reproduce(line.store, f"{line.name}@2")
    assert (result["identical"], result["differences"]) == (True, {})
