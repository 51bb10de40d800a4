"""The rules of the loop, with the stages called one by one."""

import shutil

import numpy as np
import pytest

from sparring.common.errors import ConflictError, InputError, SparringError
from sparring.learner.checkpoint import read_arrays
from sparring.loop.generation import open_generation
from sparring.loop.stages.abandon import abandon_unfinished
from sparring.loop.stages.collect import collect
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.promote import promote
from sparring.loop.stages.train import train
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.upkeep import history
from sparring.store.upkeep.verify import verify
from sparring.tools.status import line_status
from tests.support.loop import run_generations, start, tiny_go, up_to_the_verdict

pytestmark = pytest.mark.slow


def always(*overrides):
    return tiny_go("evaluate.gate.kind=always", "train.window=3", *overrides)


@pytest.fixture(scope="module")
def two_generations(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    run_generations(always(), folder, 2)
    return folder


@pytest.fixture
def line(two_generations, tmp_path):
    shutil.copytree(two_generations, tmp_path / "store")
    return Line(Store.open(str(tmp_path / "store")), "go-small-smoke")


def hashes(line):
    return [row["params_sha256"] for row in line_status(line)["generations"]]


def test_two_runs_make_the_line_that_one_would(line, tmp_path):
    run_generations(always(), tmp_path / "twice")
    twice = run_generations(always(), tmp_path / "twice")
    assert hashes(twice) == hashes(line)
    assert len(set(hashes(line))) == 3
    assert hashes(run_generations(always("seed=1"), tmp_path / "other"))[0] != hashes(line)[0]


def test_the_optimiser_goes_on_across_generations(line):
    arrays = read_arrays(line.store, line.manifest(2, "train"))
    assert {int(array) for name, array in arrays.items() if name.endswith("count")} == {8}


def test_the_replay_is_a_window_and_a_changed_recipe_is_recorded(line):
    run_generations(always("train.window=2"), line.store.uri)
    rows = line_status(line)["generations"]
    assert rows[3]["replay_size"] == rows[2]["collected_steps"] + rows[3]["collected_steps"]
    assert rows[3]["changed"] == {"train.window": [3, 2]}


def test_a_recipe_that_does_not_fit_stops_before_any_work(line):
    before = list(line.store.objects.list())
    with pytest.raises(InputError, match=r"env\.size is 7, not 5; model\.channels is 4, not 8"):
        start(always("model.channels=4", "env.size=7"), line.store.uri)
    assert list(line.store.objects.list()) == before


def test_an_unfinished_generation_is_finished_by_its_own_plan(line):
    interrupted = start(always("collect.shards=2"), line.store.uri)
    (kept,) = collect(open_generation(interrupted, 0), interrupted, shard=1)
    assert line_status(line)["unfinished"] == 3
    run_generations(always("train.steps=6"), line.store.uri, 2)
    assert [row["updates"] for row in line_status(line)["generations"]] == [0, 4, 8, 12, 18]
    assert line.store.manifest(kept.id) == kept
    assert kept.id in line.manifest(3, "train").inputs


def test_a_decision_without_its_manifest_is_repeated_not_made_again(line):
    line.store.remove(line.manifest(2, "promote"))
    before = line.registry()
    run_generations(always(), line.store.uri)
    assert line.registry() == before
    assert line.manifest(2, "promote").summary["promoted"]


def test_of_two_runs_the_slower_stops_and_says_why(line):
    slower, faster = (start(always(), line.store.uri) for _ in range(2))
    work = up_to_the_verdict(slower)
    promote(up_to_the_verdict(faster))
    with pytest.raises(ConflictError, match=faster.id):
        promote(work)
    assert line.registry().champions() == [0, 1, 2, 3]


def test_a_rejected_challenger_is_trained_on_but_may_be_kept_from_collecting(line):
    never = ("evaluate.floors=[{score: champion, at_least: 1}]", "collect.player=champion")
    run_generations(always(*never), line.store.uri, 2)
    plan = line.manifest(4, "plan").summary
    assert (plan["parent"], plan["collector"]) == (line.id(3, "train"), line.id(2, "train"))
    assert (line.registry().champion, line.registry().head) == (2, 4)


def test_after_a_rollback_the_next_run_builds_on_the_restored_champion(line):
    history.rollback(line, "worse in production")
    run_generations(always(), line.store.uri)
    plan = line.manifest(3, "plan").summary
    assert (plan["parent"], plan["replay"]) == (line.id(1, "train"), [1, 3])


@pytest.mark.parametrize(
    ("meanwhile", "champion", "head", "reason"),
    [
        (lambda line: history.promote(line, 1, ""), 1, 3, "no longer champion"),
        (lambda line: history.rollback(line, ""), 1, 1, "rolled back"),
        (lambda line: history.set_pinned(line, True, ""), 2, 3, "pinned"),
    ],
)
def test_what_a_person_did_meanwhile_stands(line, meanwhile, champion, head, reason):
    work = up_to_the_verdict(start(always(), line.store.uri))
    assert work.manifest("evaluate").summary["verdict"]["passed"]
    meanwhile(line)
    assert reason in promote(work).summary["reason"]
    assert (line.registry().champion, line.registry().head) == (champion, head)


def test_a_fork_starts_from_its_source(line):
    fork = run_generations(always("name=fork", "start_from=go-small-smoke@1"), line.store.uri)
    assert hashes(fork)[0] == hashes(line)[1] != hashes(fork)[1]
    with pytest.raises(InputError, match=r"start_from=go-small-smoke .*model\.blocks"):
        start(always("name=b", "start_from=go-small-smoke", "model.blocks=2"), line.store.uri)


def test_a_diverged_generation_fails_every_try_and_does_not_block_the_line(line):
    work = open_generation(start(always("train.learning_rate=1e30"), line.store.uri), 0)
    for _ in range(2):
        with pytest.raises(SparringError, match="diverged"):
            train(work)
    assert (line.registry().champion, line.registry().head) == (2, 2)
    run_generations(always(), line.store.uri)
    assert line.manifest(4, "plan").summary["parent"] == line.id(2, "train")
    assert np.isfinite(line.manifest(4, "train").summary["losses"]["loss"])
    assert not verify(line).problems


def test_a_generation_can_be_abandoned(line):
    with pytest.raises(InputError, match="no unfinished"):
        abandon_unfinished(line, "why not")
    open_generation(start(always(), line.store.uri), 0)
    assert abandon_unfinished(line, "too large") == 3
    assert line_status(line)["generations"][3]["reason"] == "abandoned: too large"
    assert start(always(), line.store.uri).first == 4


@pytest.mark.parametrize("macro", ["[[ScheduledTime]]", "{{$.pipeline_job_uuid}}"])
def test_a_macro_is_no_run_id(macro, tmp_path):
    with pytest.raises(InputError, match="macro"):
        begin(always(), str(tmp_path), macro)
