"""Players that beat each other in a circle."""

import ast
from pathlib import Path

import numpy as np
import pytest

from sparring.arena.earlier_champions import elders
from sparring.arena.evidence import Benchmark, Challenge, Contestant, Game
from sparring.arena.referees import MatchReferee
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate
from tests.support.referees import EloReferee

ROSHAMBO = Path(__file__).parents[3] / "shared/data/roshambo/bot_table_file.txt"


class Table(MatchReferee):
    def __init__(self, chances):
        self.chances = chances

    def play(self, first, second, pairs, seed):
        chance = self.chances[first.params, second.params]
        return [Game(float(x < chance), str(x), "") for x in seed.numpy().random(2 * pairs)]


def promotions(referee, challengers, past_champions=2):
    """The nights on which the champion changes. `challengers(champion)` is the next one."""
    settings = Evaluate(past_champions=past_champions)
    players, succession = [Contestant("0", 0)], [0]
    for night in range(1, 61):
        players.append(Contestant(str(night), challengers(players[succession[-1]].params)))
        rivals = {n: players[n] for n in succession[::-1][: 1 + past_champions]}
        old = {n: players[n] for n in elders(succession) if n not in rivals}
        challenge = Challenge(players[-1], settings, Seed(night), rivals, elders=old)
        if judge(referee, challenge).evaluation.verdict.passed:
            succession.append(night)
    return succession[1:]


@pytest.mark.parametrize(("length", "past_champions"), [(3, 2), (3, 0), (15, 2)])
def test_a_circle_of_any_length_ends(length, past_champions):
    ahead = np.subtract.outer(np.arange(length), np.arange(length)) % length
    chances = np.select([ahead == 0, ahead <= length // 2], [0.5, 0.75], 0.25)
    assert len(promotions(Table(chances), lambda n: (n + 1) % length, past_champions)) < length


def test_real_bots_do_not_promote_each_other_for_ever():
    if not ROSHAMBO.exists():
        pytest.skip(f"{ROSHAMBO} is not here")
    rows = [ast.literal_eval(line) for line in ROSHAMBO.read_text().splitlines()]
    names = sorted({row[0] for row in rows})
    table = np.zeros((len(names), len(names)))
    for one, other, score in rows:
        table[names.index(one), names.index(other)] = score
    lead = (table - table.T) / 2
    random = np.random.default_rng(0)

    def narrow_winner(champion):
        """One of the weakest bots that beat the champion, so the line does not simply climb."""
        winners = sorted(np.flatnonzero(lead[:, champion] > 10), key=lambda n: lead[n].mean())
        return random.choice(winners[:3]) if winners else champion

    nights = promotions(Table(chances_of(lead)), narrow_winner)
    assert sum(night > 30 for night in nights) <= 2


def chances_of(lead):
    return 0.5 + 0.45 * np.tanh(lead / 30)


def test_steady_gains_are_not_slowed():
    strengths = np.arange(61) * 200.0
    chances = 1 / (1 + 10 ** (-np.subtract.outer(strengths, strengths) / 400))
    assert len(promotions(Table(chances), lambda n: n + 1)) == 60


@pytest.mark.parametrize(
    ("ours", "passed", "benchmark"), [(-250, False, None), (0, True, 3), (300, True, None)]
)
def test_no_worse_meets_the_benchmark_in_games(ours, passed, benchmark):
    def player(name, strength):
        return Contestant(name, {"strength": strength})

    settings = Evaluate.model_validate({"gate": {"kind": "no-worse", "margin": 0.2}})
    rivals, mark = {5: player("b", -200)}, Benchmark(3, player("c", 0), 4)
    challenge = Challenge(player("a", ours), settings, Seed(0), rivals, benchmark=mark)
    found = judge(EloReferee(), challenge).evaluation
    assert (found.verdict.passed, found.benchmark) == (passed, benchmark)
