"""Worlds in which the true gain is known: rare disasters, ignored seeds, floors and alarms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sparring.arena.alarms import Past
from sparring.arena.collapse import collapse
from sparring.arena.evidence import FINGERPRINT, Benchmark, Challenge, Contestant, UnsoundError
from sparring.arena.referees import EpisodeReferee, MetricReferee
from sparring.arena.tournament import judge
from sparring.common.seeds import Seed
from sparring.recipe.sections.evaluation import Evaluate


class World(EpisodeReferee):
    """`draw(params, random, count)` gives the returns, or all scores."""

    def __init__(self, draw):
        self.draw = draw

    def run(self, agent, episodes, seed):
        found = self.draw(agent.params, seed.numpy(), episodes)
        return found if isinstance(found, dict) else {"return": found}


def meet(referee, ours=1, theirs=0, seed=0, past=None, benchmark=None, **settings):
    rivals = {0: Contestant("line@0", theirs)}
    challenge = Challenge(
        Contestant("line@1", ours), Evaluate.model_validate(settings), Seed(seed), rivals
    )
    return judge(referee, replace(challenge, benchmark=benchmark), past).evaluation


def rate(referee, trials=300, **settings):
    return np.mean([meet(referee, seed=n, **settings).verdict.passed for n in range(trials)])


def normal(mean, random, count):
    return mean + np.random.default_rng([random.integers(2**32), hash(mean) % 2**32]).normal(
        size=count
    )


@pytest.mark.parametrize(
    ("share", "gate"),
    [
        (0.01, {}),
        (0.02, {"lower_is_better": True}),
        (0.05, {"bounds": [-20, 1]}),
        (0.01, {"kind": "no-worse", "margin": 0.001}),
        (0.02, {"kind": "threshold", "threshold": 0.0}),
    ],
)
def test_a_challenger_that_rare_disasters_make_just_worse_passes_at_most_alpha(share, gate):
    sign = -1 if gate.get("lower_is_better") else 1
    world = World(lambda p, r, n: sign * p * np.where(r.random(n) < share, -1 / share, 1))
    assert rate(world, gate=gate | {"batch": 150}) <= 0.05


@pytest.mark.parametrize("place", [3, 70])
def test_a_disaster_counts_even_in_the_batch_that_gave_the_scores(place):
    class Once(World):
        def run(self, agent, episodes, seed):
            found = super().run(agent, episodes, seed)
            found["return"][place] -= 200 * (agent.params and "scores" in seed.path)
            return found

    assert not meet(Once(lambda p, r, n: p + r.random(n)), gate={"batch": 100}).verdict.passed


def test_a_champions_disasters_do_not_hide_a_steady_gain():
    world = World(lambda p, r, n: p - 1000.0 * (1 - p) * (r.random(n) < 0.005))
    assert rate(world, 20, gate={"batch": 100}) == 1


@pytest.mark.parametrize(("gate", "pairs"), [({}, 320), ({"pairs": 40}, 60)])
def test_a_verdict_states_the_rate_that_it_could_have_missed(gate, pairs):
    found = meet(World(normal), gate=gate).verdict
    assert (found.passed, found.games) == (True, 2 * pairs)
    assert stats.binom.pmf(0, pairs, found.unseen_rate) == pytest.approx(0.05)
    assert f"{found.unseen_rate:.2%}" in found.reason


def test_bounds_let_a_clear_gain_pass_sooner_unless_an_episode_refutes_them():
    world = World(lambda p, r, n: 0.8 * p + 0.2 * r.random(n))
    assert meet(world, gate={"bounds": [0, 1]}).verdict.games == 80
    found = meet(world, gate={"bounds": [0, 0.9]}).verdict
    assert (found.passed, found.games) == (True, 640)
    assert "gate.bounds is not used" in found.reason


CARELESS = {  # From the agent's strength, the night, a generator that no seed resets, and a count.
    "global generator": lambda p, night, r, n: p + r.normal(size=n),
    "copies seeded alike": lambda p, night, r, n: p + np.full(n, r.normal()),
    "alike, with sampled actions": lambda p, night, r, n: p + r.normal() + r.normal(0, 0.1, n),
    "seeded at every call": lambda p, night, r, n: normal(p, np.random.default_rng(night), n),
}


@pytest.mark.parametrize("name", CARELESS)
def test_an_ignored_seed_is_named_and_leaves_the_test_valid(name):
    chance = np.random.default_rng(0)

    def verdict(ours, night, **gate):
        world = World(lambda p, _, n: CARELESS[name](p, night, chance, n))
        return meet(world, ours, seed=night, gate=gate).verdict

    equal = [verdict(1e-3, night, pairs=160) for night in range(80)]
    assert all("ignores its seed" in each.reason for each in equal)
    assert sum(each.passed for each in equal) <= 6
    found = verdict(3, 0)
    assert found.passed
    assert (found.distinct_games == found.games) == (name == "global generator")


def test_a_world_of_one_episode_promotes_a_gain_and_says_what_it_is():
    world = World(lambda p, r, n: {"return": np.full(n, p), FINGERPRINT: np.full(n, 7 + p)})
    found = meet(world)
    assert (found.verdict.passed, found.verdict.distinct_games) == (True, 2)
    assert "ignores its seed" in found.verdict.reason
    assert found.verdict.unseen_rate is None
    assert (found.scores, found.champion_scores) == ({"return": 1}, {"return": 0})


@pytest.mark.parametrize("seeded", [True, False])
def test_a_maze_with_two_episodes_promotes_a_gain(seeded):
    chance = np.random.default_rng(0)

    def maze(remembers, random, count):
        left = (random if seeded else chance).random(count) < 0.5
        return {"return": 1.0 * (left | bool(remembers)), FINGERPRINT: 1.0 * left}

    found = meet(World(maze)).verdict
    assert found.passed
    assert ("ignores its seed" in found.reason) != seeded


@pytest.mark.parametrize(
    "floor",
    [{"score": "return", "under": 0.0, "at_most": 0.01}, {"score": "success", "at_least": 0.99}],
)
@pytest.mark.parametrize(("failing", "low", "high"), [(0.011, 0, 0.05), (0.001, 0.9, 1)])
def test_a_floor_on_a_share_gets_enough_episodes_and_an_exact_bound(floor, failing, low, high):
    def draw(good, random, count):
        success = random.random(count) >= failing
        return {"return": np.where(success, good + random.random(count), -1), "success": success}

    assert low <= rate(World(draw), 150, floors=[floor], gate={"pairs": 160, "batch": 160}) <= high


def test_a_floor_that_allows_no_failure_holds_while_there_is_none():
    floors = [{"score": "return", "under": -9.0, "at_most": 0.0}]
    assert meet(World(normal), floors=floors).verdict.passed


def test_a_better_challenger_behind_the_champions_own_broken_floor_is_an_alarm():
    floors = [{"score": "return", "at_least": 5.0}]
    found = meet(World(normal), floors=floors)
    assert not found.verdict.passed
    assert [alarm.kind for alarm in found.alarms] == ["floor", "blocked"]
    assert "sparring promote line@1" in found.alarms[1].text
    assert meet(World(normal), floors=floors, past=Past(untrained=True)).alarms == []


@pytest.mark.parametrize("sign", [1, -1])
def test_a_fall_is_an_alarm_and_chance_is_not(sign):
    world, gate = World(normal), {"batch": 150, "lower_is_better": sign < 0}
    past = Past(evaluation=meet(world, 0, -sign, seed=-1, gate=gate))

    def alarms(level, seed):
        return [alarm.kind for alarm in meet(world, 0.01, level, seed, past, gate=gate).alarms]

    assert (alarms(-sign, 0), alarms(sign, 0)) == (["fallen"], [])
    assert not any(alarms(0, seed) for seed in range(100))


class Forms(World):
    def forms(self, rival):
        return [Contestant(f"form {n}", params) for n, params in enumerate(rival.params)]

    def notes(self):
        return ["the params differ"]


def or_unsound(params, random, count):
    if params is None:
        raise UnsoundError("it crashed")
    return params + random.random(count)


@pytest.mark.parametrize(
    ("forms", "gain", "said"),
    [([0, 2], -1, "params differ"), ([2, 0], -1, "params differ"), ([0, None], 1, "left out")],
)
def test_a_challenger_must_beat_the_best_form_that_can_play(forms, gain, said):
    found = meet(Forms(or_unsound), 1, forms).verdict
    assert (found.passed, found.estimate) == (gain > 0, pytest.approx(gain))
    assert said in found.reason


def test_a_form_that_scores_alike_costs_a_few_batches_unless_it_differs_rarely():
    calls = []

    def draw(params, random, count):
        calls.append(params)
        crippled = params == "rarely crippled" and len(calls) > 8
        return random.random(count) + (params == "ours") - 1000 * crippled * (random.random() < 0.5)

    assert meet(Forms(draw), "ours", ["own", "edited"]).verdict.passed
    assert calls.count("own") <= 3 < calls.count("edited")
    calls.clear()
    assert meet(Forms(draw), "ours", ["own", "rarely crippled"]).verdict.estimate == pytest.approx(
        1
    )


def test_one_repeated_episode_shows_a_gain_and_a_mean_but_no_share():
    world = World(lambda p, r, n: {"return": np.full(n, p + 0.3), "cost": np.zeros(n)})
    found = meet(world, floors=[{"score": "cost", "at_most": 0.5}]).verdict
    assert (found.passed, found.unseen_rate) == (True, pytest.approx(0.95))
    found = meet(world, floors=[{"score": "return", "under": -5.0, "at_most": 0.1}]).verdict
    assert (found.passed, found.floors[0].held, found.floors[0].broken) == (False, False, False)


@pytest.mark.parametrize("lost", [None, Contestant("line@7")])
@pytest.mark.parametrize(("ours", "passed", "kept"), [(-0.5, False, None), (0.5, True, 7)])
def test_a_benchmark_without_a_score_stays_and_allows_no_loss(lost, ours, passed, kept):
    mark, gate = Benchmark(7, lost, 5), {"kind": "no-worse", "margin": 1.0}
    for referee, sign in [(World(or_unsound), 1), *[(HeldOut(0.01), -1)] * (lost is None)]:
        found = meet(referee, sign * ours, benchmark=mark, gate=gate)
        assert (found.verdict.passed, found.benchmark) == (passed, kept)


@pytest.mark.parametrize(("ours", "collapsed"), [(0, True), (0.15, False)])
def test_a_low_success_rate_can_collapse(ours, collapsed):
    world, parent = World(lambda p, r, n: 1.0 * (r.random(n) < p)), Contestant("parent", 0.25)
    for seed in range(10):
        challenge = Challenge(Contestant("ours", ours), Evaluate(), Seed(seed), {1: parent})
        evidence = world.gather(challenge)
        how = collapse(world, challenge, evidence, lambda: parent, lambda: Contestant("first", 0))
        assert bool(how) == collapsed


@pytest.mark.parametrize("kind", ["paired", "always"])
def test_a_trial_plays_every_episode_whatever_the_verdict(kind):
    settings, rivals = Evaluate.model_validate({"gate": {"kind": kind}}), {0: Contestant("0", 5)}
    challenge = Challenge(Contestant("1", 0), settings, Seed(0), rivals, thorough=True)
    assert World(normal).gather(challenge).level.count == 320


def test_the_one_that_cannot_be_scored_is_blamed():
    world = World(or_unsound)
    found = meet(world, 1, None)
    assert (found.verdict.passed, found.verdict.unfit) == (False, False)
    assert [alarm.kind for alarm in found.alarms] == ["unscorable"]
    assert meet(world, 1, None, past=Past(untrained=True)).verdict.passed
    found = meet(world, None, 5)
    assert (found.verdict.unfit, found.alarms) == (True, [])
    assert 5 < found.champion_scores["return"] < 6


@pytest.mark.parametrize(
    ("ours", "passed", "benchmark"), [(-1.2, False, None), (-0.7, True, 7), (0.5, True, None)]
)
def test_no_worse_meets_the_benchmark_too(ours, passed, benchmark):
    mark, gate = Benchmark(7, Contestant("line@7", 0), 5), {"kind": "no-worse", "margin": 1.0}
    for referee, sign in ((World(or_unsound), 1), (HeldOut(0.01), -1)):
        found = meet(referee, sign * ours, sign * -0.7, benchmark=mark, gate=gate)
        assert (found.verdict.passed, found.benchmark) == (passed, benchmark)


class HeldOut(MetricReferee):
    def __init__(self, noise):
        self.noise, self.random = noise, np.random.default_rng(0)
        self.difficulty, self.errors = 100 * self.random.random(50), {}

    def samples(self, agent):
        own = self.errors.setdefault(agent.name, self.random.normal(0, self.noise, 50))
        return {"validation_error": self.difficulty + agent.params + own}

    def measure(self, agent):
        return {"validation_error": self.samples(agent)["validation_error"].mean()}


def test_held_out_data_gets_a_paired_test():
    referee = HeldOut(1)

    def passes(ours):
        referee.errors.clear()
        return meet(referee, ours).verdict.passed

    assert np.mean([passes(0) for _ in range(300)]) <= 0.05
    assert all(passes(-1.5) for _ in range(20))


def test_two_numbers_alone_are_said_to_be_no_test():
    class Plain(MetricReferee):
        def measure(self, agent):
            return {"validation_error": agent.params}

    found = meet(Plain(), 1, 2).verdict
    assert found.passed
    assert "without a test" in found.reason
