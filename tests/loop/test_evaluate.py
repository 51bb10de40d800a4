"""The stage, with real files and unequal players."""

import math

import pytest
from sgfmill import sgf_grammar

from sparring.common.errors import InputError
from sparring.loop.stages.abandon import abandon
from sparring.loop.stages.evaluate import evaluate
from sparring.loop.stages.promote import promote
from sparring.store.generations import read_rows
from sparring.store.upkeep import history
from sparring.tools.status import line_view
from tests.support.dial import Dial, DialMethod

pytestmark = pytest.mark.usefixtures("dial_method")

OPPONENTS = {"opponents": ["random", "greedy"]}


def rows(line):
    return read_rows(line, line.registry())


@pytest.mark.parametrize(
    ("judge", "strengths"),
    [("match", [400, 100, 800]), ("episode", [2, 1, 4]), ("metric", [-2, -1, -4])],
)
def test_a_challenger_meets_the_champion_and_not_its_parent(tmp_path, judge, strengths):
    line = Dial(tmp_path, judge=judge).grow(*strengths)
    assert [row.promoted for row in rows(line)] == [True, True, False, True]
    assert [row.verdict["champion"] for row in rows(line)] == [None, 0, 1, 1]
    assert line.id(1, "train") in line.manifest(3, "evaluate").inputs


def test_the_first_evaluation_also_scores_generation_0_and_is_never_repeated(tmp_path):
    work = Dial(tmp_path, first=-2000, evaluate=OPPONENTS).train(3000)
    before = DialMethod.referees_built
    manifest = evaluate(work)
    assert evaluate(work) == manifest
    assert DialMethod.referees_built == before + 1
    assert manifest.summary["scores"] == {"random": 1, "greedy": 1, "champion": 1}
    first = work.line.manifest(0, "evaluate").summary
    assert first["scores"] == {"random": 0, "greedy": 0}
    assert (first["verdict"]["gate"], first["verdict"]["games"]) == (None, 0)


@pytest.mark.parametrize("judge", ["match", "episode"])
def test_the_seed_decides_everything(tmp_path, judge):
    def outcome(folder, seed):
        manifest = evaluate(Dial(tmp_path / folder, judge=judge, seed=seed).train(0))
        return manifest.summary, [blob.sha256 for blob in manifest.blobs.values()]

    assert outcome("a", 1) == outcome("b", 1) != outcome("c", 2)


def test_earlier_champions_are_met_and_every_game_is_kept(tmp_path):
    dial = Dial(tmp_path, evaluate=OPPONENTS | {"pairs": 7})
    line = dial.grow(500, 1000, 0, 1500, 2000)
    history.rollback(line, "")
    manifest = evaluate(dial.train(1500))
    matches = manifest.summary["matches"]
    assert [match["opponent"] for match in matches] == [4, "random", "greedy", 2, 1]
    played = [match["wins"] + match["draws"] + match["losses"] for match in matches]
    assert played == [manifest.summary["verdict"]["games"], 14, 14, 14, 14]
    kept = [line.store.read(manifest, f"match-{index}.sgf") for index in range(5)]
    assert [len(sgf_grammar.parse_sgf_collection(text)) for text in kept] == played


def test_weights_that_are_not_finite_do_not_play_and_do_not_pass(tmp_path):
    line = Dial(tmp_path, evaluate={"gate": {"kind": "always"}}).grow(math.inf)
    manifest = line.manifest(1, "evaluate")
    assert (manifest.summary["matches"], manifest.blobs) == ([], {})
    assert "not finite" in rows(line)[1].reason
    assert line.registry().champion == 0


def test_a_broken_engine_gives_no_score_breaks_its_floor_and_does_not_stop_the_line(
    tmp_path, capsys
):
    floors = [{"score": "gtp:engine", "at_least": 0.0}]
    line = Dial(tmp_path, evaluate={"opponents": ["gtp:engine"], "floors": floors}).grow(3000)
    row = rows(line)[1]
    assert (row.promoted, row.scores) == (False, {"champion": 1})
    assert "no score against gtp:engine" in row.reason
    assert "exited with status 3" in capsys.readouterr().err


def test_an_undeclared_score_fails_one_run_and_a_mended_recipe_goes_on(tmp_path):
    dial = Dial(tmp_path, judge="episode", evaluate={"gate": {"score": "reward"}})
    work = dial.train(5)
    with pytest.raises(InputError, match=r"evaluate\.gate\.score.*return, success"):
        evaluate(work)
    evaluate(work)
    promote(work)
    dial.settings["evaluate"] = {}
    assert [row.promoted for row in rows(dial.grow(5))] == [True, False, True]


def test_a_stall_counts_failures_and_not_challengers_that_a_pin_held_back(tmp_path):
    dial = Dial(tmp_path, judge="metric", evaluate={"stall_after": 3})
    line = dial.grow(-1, 0, 0)
    assert not line_view(line).stalled
    abandon(dial.train(0), "by hand")
    assert (line_view(line).rejections_in_a_row, line_view(line).stalled) == (3, True)
    history.set_pinned(line, True, "")
    assert line_view(dial.grow(-2, 0)).rejections_in_a_row == 1


def kinds(line, number):
    return [alarm["kind"] for alarm in line.manifest(number, "evaluate").summary["alarms"]]


@pytest.mark.parametrize(
    ("judge", "first", "strengths", "head"),
    [
        ("episode", 0, [10, 20, 1], 2),
        ("episode", 0, [10, 20, 12], 3),
        ("episode", 0, [-10, -20, -30], 3),
        ("episode", 100, [100, 100, -900], 2),
        ("metric", 10, [5, 1, 9], 2),
        ("metric", 10, [5, 1, 4], 3),
        ("match", 0, [500, 1000, -100], 2),
        ("match", 0, [500, 1000, 500], 3),
    ],
)
def test_training_goes_on_from_a_dip_and_not_from_a_collapse(
    tmp_path, judge, first, strengths, head
):
    line = Dial(tmp_path, first, judge=judge).grow(*strengths)
    assert line.registry().head == head
    assert kinds(line, 3) == ["unfit"] * (head == 2)


def test_being_behind_the_champion_is_no_collapse(tmp_path):
    assert Dial(tmp_path, 100, judge="episode").grow(1, 2, 3).registry().head == 3


def test_a_checkpoint_without_a_score_never_becomes_the_head(tmp_path):
    dial = Dial(tmp_path, judge="episode")
    assert dial.grow(5, math.nan).registry().head == 1
    abandon(dial.train(6), "by hand")
    assert dial.line.registry().head == 1


def test_a_head_that_an_earlier_release_poisoned_is_left(tmp_path):
    dial = Dial(tmp_path, judge="episode")
    line = dial.grow(5, 4.9)
    for number in (3, 4):
        abandon(dial.train(math.nan), "by hand")
        line.update(lambda registry, head=number: registry.model_copy(update={"head": head}))
    assert dial.grow(math.nan).registry().head == 2


def test_no_worse_stays_within_a_margin_of_the_best_and_a_rollback_restores_the_benchmark(tmp_path):
    gate = {"kind": "no-worse", "margin": 1.0}
    dial = Dial(tmp_path, 10, judge="metric", evaluate={"gate": gate})
    line = dial.grow(10.4, 10.8, 11.2, 5, 5.6, 6.2)
    assert line.registry().champions() == [0, 1, 2, 4, 5]
    history.promote(line, 2, "")
    assert dial.grow(10.9, 11.3).registry().champion == 7


def test_each_night_records_the_champions_scores_and_its_world(tmp_path):
    line = Dial(tmp_path, judge="episode").grow(5, 5)
    first, second = (line.manifest(number, "evaluate").summary for number in (1, 2))
    assert second["champion_scores"] == first["scores"]
    assert second["world"] == first["world"] is not None


def test_a_challenger_that_cannot_be_exported_is_trained_on_but_not_promoted(tmp_path):
    # A dial has no policy, so its export fails.
    line = Dial(tmp_path, judge="metric", promotion={"export": "jax"}).grow(-1)
    assert (line.registry().champion, line.registry().head) == (0, 1)
    assert kinds(line, 1) == ["export"]
