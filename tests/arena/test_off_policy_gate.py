from dataclasses import replace

import numpy as np
import pytest

from sparring.arena.collapse import collapse
from sparring.arena.evidence import Benchmark, Challenge, Contestant
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate
from tests.support.bandits import Tabled, favouring, judged, logged

MEANS = [0.5, 0.9, 0.1, 0.5, 0.45, 0.3, 0.3, 0.3, 0.3, 0.3]
CHAMPION, BETTER, WORSE, EQUAL, BEHIND = map(favouring, range(5))


def log(count=4000, logger=CHAMPION, **more):
    return logged(np.random.default_rng(0), count, logger, MEANS, **{"least": 0.02} | more)


def verdict(challenger, rows=None, **settings):
    return judged(Tabled(rows or log()), challenger, CHAMPION, **settings).verdict


@pytest.mark.parametrize("logger", [CHAMPION, WORSE, np.full(10, 0.1)])
def test_a_better_challenger_passes_whoever_logged(logger):
    found = judged(Tabled(log(logger=logger)), BETTER, CHAMPION)
    shown = found.verdict
    assert (shown.passed, shown.gate, shown.games) == (True, "off-policy", 4000)
    assert 0 <= shown.interval[0] < 0.8 * 0.4 < shown.interval[1]
    assert found.intervals["return"][0] < BETTER @ MEANS < found.intervals["return"][1]
    assert found.champion_scores["return"] == pytest.approx(CHAMPION @ MEANS, abs=0.1)
    assert shown.mean_weight == pytest.approx(1, abs=0.2)
    assert shown.effective == pytest.approx(4000 / (BETTER**2 / logger).sum(), rel=0.2)
    for words in ("90% interval", "mean weight", "effective sample"):
        assert words in shown.reason


@pytest.mark.parametrize(
    ("challenger", "unjudged", "words"),
    [(WORSE, False, "worse than"), (EQUAL, True, "not shown better"), (CHAMPION, False, "acts as")],
)
def test_only_an_open_question_is_left_unjudged(challenger, unjudged, words):
    found = verdict(challenger)
    assert (found.passed, found.unjudged, found.unfit) == (False, unjudged, False)
    assert words in found.reason


@pytest.mark.parametrize(
    ("rows", "gate", "words"),
    [
        (log(logger=np.eye(10)[0], least=0), {}, "production.explore"),
        (log(20), {}, "too few held-out episodes"),
        (log(300), {}, "Explore more"),
        (log(200, steps=50), {}, "Set evaluate.gate.bounds"),
        (log(200, steps=50), {"bounds": [0, 50]}, "these are too long"),
        (log(), {"bounds": [0, 0.5]}, "Widen evaluate.gate.bounds"),
        (replace(log(least=0), probability=log().probability / 2), {}, "do not fit"),
    ],
)
def test_what_cannot_be_judged_is_not_promoted_and_has_a_remedy(rows, gate, words):
    found = verdict(EQUAL, rows, gate=gate)
    assert (found.passed, found.unjudged) == (False, True)
    assert words in found.reason


def test_rows_that_may_be_judged_again_get_the_wider_interval_that_holds_at_every_look():
    referee = Tabled(log())
    referee.fresh = False
    found = judged(referee, BETTER, CHAMPION).verdict
    assert found.passed
    assert found.interval[0] == log().contrast(BETTER, CHAMPION).bet().lower_bound(0.05)
    assert found.interval[0] < verdict(BETTER).interval[0]


def test_short_episodes_are_judged_whole():
    found = verdict(BETTER, log(logger=(CHAMPION + BETTER) / 2, steps=2), gate={"bounds": [0, 2]})
    assert found.passed
    assert found.interval[0] < 2 * 0.32 < found.interval[1]


def test_the_rewards_units_change_nothing():
    rows = replace(log(), reward=log().reward * 30 - 10)
    found = verdict(BETTER, rows, gate={"bounds": [-10, 20]})
    assert found.interval == pytest.approx(30 * np.array(verdict(BETTER).interval))


@pytest.mark.parametrize(
    ("challenger", "gate", "passed"),
    [
        (BETTER, {"margin": 0.1}, True),
        (BETTER, {"margin": 0.32}, False),
        (EQUAL, {"kind": "no-worse", "margin": 0.3}, True),
        (WORSE, {"kind": "no-worse", "margin": 0.3}, False),
        (BETTER, {"kind": "threshold", "threshold": 0.5}, True),
        (BETTER, {"kind": "threshold", "threshold": 0.81}, False),
        (WORSE, {"kind": "always"}, True),
    ],
)
def test_every_kind_and_margin_applies(challenger, gate, passed):
    assert verdict(challenger, gate=gate).passed is passed


def test_no_worse_meets_the_benchmark_too():
    gate = {"kind": "no-worse", "margin": 0.3}
    found = verdict(BEHIND, benchmark=Benchmark(0, Contestant("line@0", BETTER)), gate=gate)
    assert not found.passed
    assert "against generation 0" in found.reason
    own = Benchmark(1, Contestant("line@1", CHAMPION))
    marks = [judged(Tabled(log()), c, CHAMPION, own, gate=gate).benchmark for c in (EQUAL, BETTER)]
    assert marks == [1, None]


def test_a_floor_must_be_shown_and_keeps_a_challenger_from_the_canary():
    def floored(challenger, at_least):
        found = verdict(challenger, floors=[{"score": "return", "at_least": at_least}])
        return found.passed, found.unjudged, found.floors[0].held, found.floors[0].broken

    assert floored(BETTER, 0.5) == (True, False, True, False)
    assert floored(BETTER, 0.8) == (False, False, False, False)
    assert floored(EQUAL, 0.1) == (False, True, True, False)
    assert floored(EQUAL, 0.9) == (False, False, False, True)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"gate": {"lower_is_better": True}}, "gate.lower_is_better"),
        ({"gate": {"kind": "no-worse"}}, "gate.margin"),
        ({"gate": {"kind": "paired"}}, "gate.kind"),
        ({"floors": [{"score": "return", "under": 0, "at_most": 0.1}]}, "floors.0.under"),
        ({"floors": [{"score": "return", "at_least": 0, "episodes": 9}]}, "floors.0.episodes"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(settings, key):
    assert verdict(BETTER, **settings).reason.startswith(f"evaluate.{key}:")


@pytest.mark.parametrize(("count", "collapsed"), [(100, False), (4000, True)])
def test_only_a_challenger_that_is_shown_worse_can_have_collapsed(count, collapsed):
    referee = Tabled(logged(np.random.default_rng(0), count, CHAMPION, np.eye(10)[0] / 9, 0.02))
    champion = Contestant("line@1", CHAMPION)
    challenge = Challenge(Contestant("line@2", WORSE), Evaluate(), Seed(0), {1: champion})
    how = collapse(referee, challenge, referee.gather(challenge), lambda: champion, lambda: None)
    assert bool(how) is collapsed
