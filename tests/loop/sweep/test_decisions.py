"""A sweep's decisions, on scores that are drawn from known distributions."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import stats

from sparring.arena.across_seeds import lead_interval
from sparring.loop.sweep.rounds import Decision
from sparring.recipe.loading import recipe_from_json
from sparring.store.sweeps import Round


def simulate(truth, noise, seed=0, generations=1, lower=False, **sweep):
    """The last record, where a setting's scores are normal around `truth` of its value `x`."""
    commands = {stage: {"command": ["x"]} for stage in ("train", "evaluate")}
    given = {"name": "s", "method": "external", "seed": seed, "generations": generations}
    recipe = recipe_from_json(given | commands | {"sweep": sweep})
    random = np.random.default_rng(seed)
    luck = cache(lambda line, generation: random.normal(0, noise))

    def score(trial, generation):
        return truth(trial.settings["params.x"]) + luck(trial.line, generation)

    record = Round(number=-1, recipe={}, lower_is_better=lower)
    while not record.best:
        record = Decision(recipe, record, score).next_round()
    assert record.number == recipe.rounds
    return record


def test_the_lead_is_welchs():
    first, second = np.random.default_rng(0).normal(0, [[1], [5]], (2, 4))
    expected = stats.ttest_ind(first, second[:3], equal_var=False).confidence_interval()
    assert lead_interval(first, second[:3]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("stop_early", [False, True])
def test_among_ten_equal_settings_a_winner_is_rare_and_its_interval_holds(stop_early):
    sweep = {"settings": {"params.x": list(range(10))}, "stop_early": stop_early}
    found = [simulate(lambda x: 7, 1, seed, 2, **sweep).best for seed in range(500)]
    assert np.mean([best.shown for best in found]) <= 0.05
    assert np.mean([best.interval[0] < 7 < best.interval[1] for best in found]) >= 0.9
    # The seeds that chose it would have put it near 7.9.
    assert np.mean([best.score for best in found]) == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize("lower", [False, True])
def test_a_clear_winner_is_shown_and_the_hopeless_stop(lower):
    sign, settings = -1 if lower else 1, {"params.x": [0, 30, 50, 100]}
    record = simulate(lambda x: sign * x, 1, 0, 8, lower, settings=settings, stop_early=True)
    assert (record.best.settings, record.best.shown) == ({"params.x": 100}, True)
    assert record.best.interval[0] < sign * 100 < record.best.interval[1]
    reached = {(t.settings["params.x"], t.generations, t.stopped) for t in record.trials}
    assert reached == {(0, 2, True), (30, 2, True), (50, 8, False), (100, 8, False)}
    seeds = [{t.seed for t in record.trials if t.confirms == each} for each in (False, True)]
    assert seeds == [{0, 1, 2}, {3, 4, 5}]


def test_tpe_draws_nearer_the_optimum_than_chance_does():
    def miss(x):
        return abs(math.log10(x) + 3)

    def late_misses(strategy, seed):
        sweep = {"settings": {"params.x": {"log_uniform": [1e-7, 1.0]}}, "trials": 24, "seeds": 1}
        record = simulate(lambda x: -miss(x), 0.05, seed, strategy=strategy, **sweep)
        return [miss(t.settings["params.x"]) for t in record.trials if t.setting >= 12]

    tpe, chance = ([late_misses(how, seed) for seed in range(5)] for how in ("tpe", "random"))
    assert np.median(np.concatenate(tpe)) < 0.6 * np.median(np.concatenate(chance))
    assert late_misses("tpe", 0) == tpe[0]
