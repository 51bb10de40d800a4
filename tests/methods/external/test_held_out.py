"""A scorer that is given held-out files."""

import shutil

import numpy as np
import pytest
from scipy import stats

from sparring.arena.faults import RefereeError
from sparring.arena.results import Evaluation
from sparring.common.errors import InputError
from sparring.store.folders import files_of
from tests.support import in_process, in_process_json
from tests.support.counter import counter
from tests.support.loop import run_generations, start

SCORE = """
import glob, json, os
assert "SPARRING_SEEDS" not in os.environ
params = json.loads(os.environ["SPARRING_PARAMS"])
skill = json.load(open(os.environ["SPARRING_CHECKPOINT"] + "/skill.json"))
files = sorted(glob.glob(os.environ["SPARRING_DATA"] + "/*"))
rows = [{"return": skill * float(row)} for file in files for row in open(file)]
exec(params.get("score", ""))
with open(os.environ["SPARRING_SCORES"], "w") as file:
    file.writelines(json.dumps(row) + "\\n" for row in rows)
"""
GOOD = np.random.default_rng(0).normal(1, 1, 50).round(3)


@pytest.fixture
def held(project):
    """Each row is what one more unit of skill gains there."""
    (project.parent / "score.py").write_text(SCORE)
    for name in ("held", "logs"):
        (project.parent / name).mkdir()
    (project.parent / "logs/monday.txt").write_text("7\n")
    np.savetxt(project.parent / "held/sunday.txt", GOOD)
    return project.parent / "held"


def recipe(project, *overrides, **params):
    data = f"data.sources={project.parent}/logs", f"evaluate.data={project.parent}/held"
    return counter(project, *data, *overrides, **{"gain": 1} | params)


def evaluation(line, number):
    return line.manifest(number, "evaluate").result(Evaluation)


def test_the_gate_tests_the_rows_and_the_lineage_has_what_the_trainer_never_saw(
    project, held, store
):
    only_logs = "assert os.listdir(os.environ['SPARRING_DATA']) == ['monday.txt']"
    line = run_generations(recipe(project, train=only_logs), store)
    found = evaluation(line, 1)
    assert found.verdict.passed
    assert found.verdict.interval == pytest.approx(stats.ttest_1samp(GOOD, 0).confidence_interval())
    assert found.intervals["return"] == pytest.approx(found.verdict.interval)
    trail = in_process_json("lineage", "counter", "--store", store)
    [dataset] = trail["checkpoints"][0]["held_out"]
    assert dataset in trail["datasets"]
    assert dataset not in line.manifest(1, "train").inputs
    assert "files/sunday.txt" in line.store.manifest(dataset).blobs
    assert "held out" in in_process("lineage", "counter", "--store", store).stdout

    np.savetxt(held / "sunday.txt", [*[1, -1] * 200, 1])  # A gain that is well within chance.
    run_generations(recipe(project, train=only_logs), store)
    assert "not shown above" in evaluation(line, 2).verdict.reason
    assert line.registry().champion == 1
    in_process("prune", "counter", "--keep", 1, "--yes", "--store", store)
    [newer] = line.manifest(2, "plan").summary["held_out"]
    line.store.check(line.store.manifest(newer))
    in_process("verify", "counter", "--store", store)


@pytest.mark.parametrize(
    ("overrides", "params", "passed", "reason"),
    [
        (["evaluate.gate.lower_is_better=true"], {}, False, "is not below"),
        (["evaluate.gate.lower_is_better=true"], {"gain": -1}, True, "is below"),
        (["evaluate.gate={kind: threshold, threshold: 0.5}"], {}, True, "meets"),
        (["evaluate.floors=[{score: return, at_least: 5}]"], {}, False, "a floor is broken"),
        ([], {"score": "rows = rows[:1]"}, False, "fewer than 4 pieces"),
        ([], {"score": "rows = rows[skill:]"}, False, "has 50 scores and the challenger 49"),
    ],
)
def test_verdicts(project, held, store, overrides, params, passed, reason):
    verdict = evaluation(run_generations(recipe(project, *overrides, **params), store), 1).verdict
    assert verdict.passed == passed
    assert reason in verdict.reason


def test_an_edit_that_cripples_the_champion_promotes_nothing(project, held, store):
    line = run_generations(recipe(project, gain=2), store)
    cripples = "rows = [{'return': -9.0} for _ in rows] if skill == 2 else rows\nwith open(os"
    (project.parent / "score.py").write_text(SCORE.replace("with open(os", cripples))
    run_generations(recipe(project, gain=-1), store)
    assert line.registry().champion == 1
    assert "blocked" in [alarm.kind for alarm in evaluation(line, 2).alarms]


def test_a_file_that_no_scorer_can_read_is_replaced_by_the_next_runs(project, held, store):
    (held / "typo.txt").write_text("one\n")
    with pytest.raises(RefereeError, match="could not convert"):
        run_generations(recipe(project), store)
    (held / "typo.txt").unlink()
    line = run_generations(recipe(project), store)
    assert line.registry().champion == 1
    [used] = in_process_json("lineage", "counter", "--store", store)["checkpoints"][0]["held_out"]
    assert files_of(line.store.manifest(used)) == ["sunday.txt"]


def test_what_is_or_was_trained_on_cannot_be_held_out(project, held, store):
    logs = held.parent / "logs"
    (held.parent / "link").symlink_to(logs)
    for inside in ("logs", "logs/monday.txt", "../..", "link"):
        overrides = f"data.sources={logs}", f"evaluate.data={held.parent / inside}"
        assert "would be trained on" in in_process("check", project, *overrides, code=2).stderr
    shutil.copy(held / "sunday.txt", logs / "copy.txt")
    with pytest.raises(InputError, match=r"sunday\.txt has the same content as .*copy\.txt"):
        start(recipe(project), store)
    (logs / "copy.txt").unlink()  # It was stored, but never trained on.
    for folder in (logs, held):
        (folder / "_SUCCESS").touch()
    run_generations(recipe(project), store)
    (logs / "tuesday.txt").write_text("8\n")
    (logs / "monday.txt").rename(held.parent / "old.txt")
    run_generations(recipe(project), store)
    in_process("prune", "counter", "--keep", 1, "--yes", "--store", store)
    (held.parent / "old.txt").rename(held / "old.txt")
    for more in ([], ["name=fork", "start_from=counter@2"]):
        with pytest.raises(InputError, match=r"old\.txt has been trained on, as .*monday\.txt"):
            start(recipe(project, *more), store)


@pytest.mark.slow
def test_a_held_out_file_is_forgotten_without_taking_a_generation(project, held, store):
    (held / "spoilt.txt").write_text("4242.5\n")
    line = run_generations(recipe(project), store)
    files = in_process_json("lineage", "counter@1", "--store", store)["files"]
    assert [each["held_out"] for each in files] == [True, True, False]
    done = in_process_json("forget", "counter", "spoilt.txt", "--yes", "--store", store)
    assert (done["generations"], len(done["datasets"]), done["head"]) == ([], 1, 1)
    run_generations(recipe(project), store)
    [newer] = line.manifest(2, "plan").summary["held_out"]
    assert files_of(line.store.manifest(newer)) == ["sunday.txt"]
    objects = line.store.objects
    assert not any(b"4242.5\n" in objects.read(info.key)[0] for info in objects.list())
    in_process("verify", "counter", "--store", store)
