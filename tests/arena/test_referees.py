"""The socket: any referee's evidence is judged alike."""

import subprocess
import sys

import pytest

from sparring.arena.collapse import collapse
from sparring.arena.evidence import Challenge, Contestant, Evidence
from sparring.arena.referees import Referee
from sparring.arena.results import Verdict
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate
from sparring.recipe.sections.judging import Judging
from tests.support.referees import EloReferee, NoisyReferee, evaluation


class Panel(Referee):
    judged_by, score = "metric", "complaints"

    def gather(self, challenge):
        ours = challenge.challenger.params["strength"]
        passed = ours < challenge.rivals[challenge.champion].params["strength"]
        return Evidence({"complaints": ours}, verdict=Verdict(passed=passed, reason="by vote"))


def test_a_referee_of_a_new_kind_meets_the_same_floors():
    found = evaluation(Panel(), 2.0, 3.0)
    assert (found.score, found.scores) == ("complaints", {"complaints": 2})
    assert (found.verdict.passed, found.verdict.champion, found.verdict.gate) == (True, 0, "metric")
    assert not evaluation(Panel(), 3.0, 2.0).verdict.passed
    bounded = evaluation(Panel(), 2.0, 3.0, floors=[{"score": "complaints", "at_most": 1}]).verdict
    assert (bounded.passed, bounded.reason[:17]) == (False, "a floor is broken")


class Abstains(Referee):
    judged_by = Judging("nothing", "nothing", ("abstain",))

    def gather(self, challenge):
        return Evidence(verdict=Verdict(passed=False, reason="there is no simulator"))


def test_a_plug_in_brings_its_own_gate_and_may_judge_nothing():
    class Section(Evaluate):
        referee = Abstains.judged_by

    settings, agent = Section(gate={"kind": "abstain"}), Contestant("agent")
    challenge = Challenge(agent, settings, Seed(0), {0: agent})
    found, evidence, _ = judge(Abstains(), challenge)
    assert (found.referee, found.verdict.gate) == ("nothing", "abstain")
    assert (found.verdict.passed, found.verdict.unfit) == (False, False)
    assert collapse(Abstains(), challenge, evidence, lambda: agent, lambda: agent) is None
    with pytest.raises(ValueError, match="Use one of: auto, abstain"):
        Section(gate={"kind": "paired"})
    with pytest.raises(ValueError, match="there is no gate 'abstain'"):
        Evaluate(gate={"kind": "abstain"})


def test_an_episode_referee_whose_scores_are_errors_promotes_the_lower():
    class Errors(NoisyReferee):
        judged_by = Judging(
            "errors", "errors", ("less",), plays_episodes=True, lower_is_better=True
        )

    assert evaluation(Errors(), 0.0, 3.0).verdict.passed
    assert not evaluation(Errors(), 3.0, 0.0).verdict.passed


def test_a_gate_for_games_under_a_plug_ins_name_is_still_a_test():
    class Duels(EloReferee):
        judged_by = Judging("duels", "duels", ("duel",), plays_games=True)

    assert evaluation(Duels(), 400, 0).verdict.passed
    assert not evaluation(Duels(), 0, 400).verdict.passed


def test_challengers_on_one_seed_share_their_luck():
    def returns(strength, seed):
        challenge = Challenge(Contestant("agent", {"strength": strength}), Evaluate(), Seed(seed))
        evidence = NoisyReferee("none", shared=100).gather(challenge)
        assert evidence.verdict is None
        return evidence.episodes["return"]

    assert returns(3, seed=0) - returns(1, seed=0) == pytest.approx([2] * 20)
    assert (returns(3, seed=0) - returns(1, seed=1)).std() > 50


def test_judging_needs_no_jax():
    modules = "sparring.arena.tournament, sparring.arena.metrics, sparring.arena.ratings"
    program = f"import sys, {modules}; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
