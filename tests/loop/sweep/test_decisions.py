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


def simulate(truth, noise, seed=0, generations=1, lower=False, fate=lambda trial: {}, **sweep):
    """The last record, where a setting's scores are normal around `truth` of its value `x`.

    `fate` gives what else befalls a trial: a `flaw`, a `failure`, or a `score` of its own.
    """
    commands = {stage: {"command": ["x"]} for stage in ("train", "evaluate")}
    given = {"name": "s", "method": "external", "seed": seed, "generations": generations}
    recipe = recipe_from_json(given | commands | {"sweep": sweep})
    random = np.random.default_rng(seed)
    luck = cache(lambda line, generation: random.normal(0, noise))

    def score(trial, generation):
        mean = fate(trial).get("score", truth(trial.settings["params.x"]))
        return mean + luck(trial.line, generation)

    record = Round(number=-1, recipe={}, lower_is_better=lower)
    while not record.is_finished:
        trials = [trial.model_copy(update=fate(trial)) for trial in record.trials]
        record = record.model_copy(update={"trials": trials})
        more = Decision(recipe, record, score).with_replacements()
        record = Decision(recipe, record, score).next_round() if more == record else more
    assert record.number == recipe.rounds
    return record


def x_of(trial):
    return trial.settings["params.x"]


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
    # The better of two means of three; the search's seeds would have put it near 7.9.
    expected = 7 + 1 / math.sqrt(3 * math.pi)
    assert np.mean([best.score for best in found]) == pytest.approx(expected, abs=0.1)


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


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("fresh", "shown"), [((2, 2, 2), True), ((2, 9, 4), False)])
def test_fresh_seeds_overturn_the_search(sign, fresh, shown):
    def fate(trial):
        lucky = trial.confirms and x_of(trial) == 11
        return {"score": sign * fresh[trial.seed - 3]} if lucky else {}

    settings = {"params.x": [10, 11]}
    best = simulate(lambda x: sign * x, 0.01, lower=sign < 0, fate=fate, settings=settings).best
    assert (best.settings, best.runner_up) == ({"params.x": 10}, {"params.x": 11})
    assert (best.shown, best.score) == (shown, pytest.approx(sign * 10, abs=0.1))
    assert np.mean(best.lead) == pytest.approx(10 - np.mean(fresh), abs=0.1)
    assert best.reference.startswith("s-t0-")


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("seed", [1, 4], ids=["in the search", "on a fresh seed"])
@pytest.mark.parametrize("what", ["flaw", "failure"])
def test_the_next_settings_are_confirmed_in_the_place_of_those_ruled_out(what, seed, stop_early):
    def fate(trial):
        return {what: "no"} if x_of(trial) > 20 and trial.seed == seed else {}

    sweep = {"settings": {"params.x": [0, 10, 20, 30, 40, 50]}, "stop_early": stop_early}
    record = simulate(lambda x: x, 0.1, generations=4, fate=fate, **sweep)
    best = record.best
    assert (best.settings, best.runner_up, best.shown) == ({"params.x": 20}, {"params.x": 10}, True)
    assert best.reference in {t.reference for t in record.trials if t.generations == 4}
    assert 0 not in {x_of(trial) for trial in record.trials if trial.confirms}


def test_a_floor_that_is_broken_only_early_rules_nothing_out():
    def fate(trial):
        return {"flaw": "no"} if x_of(trial) == 20 and trial.generations < 4 else {}

    sweep = {"settings": {"params.x": [0, 10, 20]}, "stop_early": True}
    best = simulate(lambda x: x, 0.1, generations=4, fate=fate, **sweep).best
    assert best.settings == {"params.x": 20}


def test_a_sweep_may_end_without_a_winner_or_without_a_rival():
    def ending(least):
        def fate(trial):
            return {"flaw": "it crashes"} if x_of(trial) >= least else {}

        return simulate(lambda x: x, 0.1, fate=fate, settings={"params.x": [1, 2, 3]})

    assert (ending(1).best, "it crashes" in ending(1).no_winner) == (None, True)
    best = ending(2).best
    assert (best.settings, best.shown, best.runner_up) == ({"params.x": 1}, False, None)


@pytest.mark.parametrize("strategy", ["random", "tpe"])
@pytest.mark.parametrize(
    ("space", "trials", "distinct"),
    [
        (list(range(12)), 10, 10),
        ({"integers": [1, 6]}, 14, 6),
        ([1, 1.0, True, 2], 4, 3),
        ({"log_uniform": [1, 1.05]}, 9, 6),
    ],
)
def test_no_setting_is_tried_twice(strategy, space, trials, distinct):
    sweep = {"settings": {"params.x": space}, "trials": trials, "seeds": 1, "strategy": strategy}
    tried = [repr(x_of(t)) for t in simulate(float, 0, **sweep).trials if not t.confirms]
    assert len(tried) == len(set(tried)) == distinct


def test_a_grid_tries_a_repeated_value_once():
    best = simulate(float, 0.1, settings={"params.x": [1, 2, 2.0]}).best
    assert (best.settings, best.runner_up) == ({"params.x": 2}, {"params.x": 1})
