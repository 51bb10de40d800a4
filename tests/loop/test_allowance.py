"""The caps on a simulator, against the books that the simulator keeps itself."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from sparring.acting.episodes import EpisodeRunner, Policy
from sparring.acting.referee import PolicyReferee
from sparring.acting.rules import rule_policy
from sparring.arena.evidence import Contestant
from sparring.arena.results import Evaluation
from sparring.common.seeds import Seed
from sparring.envs.meter import Meter, OutOfStepsError, current_meter
from sparring.loop.allowance import metered
from sparring.methods.base import build_method
from sparring.recipe.loading import recipe_from_json
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support import ROOT, in_process, sparring
from tests.support.agents import build
from tests.support.costly import costly, most_open, read, steps
from tests.support.loop import run_generations
from tests.support.referees import NoisyReferee, evaluation, strength
from tests.support.tank import write_tank

PPO = {
    "name": "costly",
    "method": "ppo",
    "model": {"hidden": [4]},
    "algorithm": {"rollout": 8, "epochs": 2, "minibatches": 1},
    "train": {"steps": 6, "learning_rate": 0.05},
    "evaluate": {"pairs": 4, "gate": {"batch": 4}},
}
SAC = {
    "method": "sac",
    "model": {"actor_hidden": [4], "critic_hidden": [4]},
    "algorithm": {},
    "replay": {"steps": 16, "updates": 1, "batch_size": 4, "warmup": 0, "capacity": 128},
}


@pytest.fixture
def books(tmp_path):
    return tmp_path / "books"


def written(books, simulator, env=None, **more):
    return PPO | {"env": env or costly(books), "simulator": simulator} | more


def check(tmp_path, values, code=0):
    (path := tmp_path / "recipe.yaml").write_text(json.dumps(values))
    return " ".join(in_process("check", path, "--json", code=code).stderr.split())


def test_check_prints_both_figures_without_caps_and_takes_no_step(tmp_path, books):
    told = check(tmp_path, written(books, {}, costly(books) | {"time_limit": 5}))
    assert "at most 16 open at once (simulator.max_copies is not set)" in told
    episodes = 5 + 2 * (4 + 300) + 4 + 1
    assert f"about {6 * 16 * 8 + 5 * episodes:,} at most (simulator.max_steps is not set)" in told
    assert steps(books) == 0


def test_check_refuses_what_cannot_fit_and_names_a_cap_that_does(tmp_path, books):
    env = costly(books) | {"time_limit": 5}
    told = check(tmp_path, written(books, {"max_copies": 2, "max_steps": 200}, env), code=2)
    assert "trains for 96 steps" in told
    enough = int(re.search(r"Raise it to (\d+)", told)[1])
    told = check(tmp_path, written(books, {"max_copies": 2, "max_steps": enough}, env))
    assert f"at most {enough}," in told
    assert "warning" not in told
    check(tmp_path, written(books, {"max_copies": 2, "max_steps": enough - 1}), code=2)


def test_a_scorer_needs_no_steps_for_a_gate(tmp_path, books):
    scored = SAC | {"evaluate": {"command": ["true"]}}
    values = written(books, {"max_steps": 120}, costly(books) | {"time_limit": 5}, **scored)
    told = check(tmp_path, values)
    assert "at most 1 open at once" in told
    assert "takes 96 in training, and plays up to about 1 episodes" in told
    assert "evaluate.command does in it is neither counted nor capped" in told


def test_a_rule_and_a_network_take_turns_without_opening_the_simulator_again(books):
    env = build(costly(books))
    network = Policy(lambda _, carry, seen, key: ((seen[:, 0] < 9) * 1, carry), lambda n: (), 0, "")
    rule = rule_policy("tests.support.costly:lazy", env, network)
    with closing(EpisodeRunner(network, env, 8, None, cap=1)) as runner:
        opened = read(books).count("+")
        turns = [runner, runner.playing(rule)] * 2
        found = [each.score(None, 2, Seed(0))["return"].mean() for each in turns]
    np.testing.assert_allclose(found, [5, 0, 5, 0], atol=0.7)
    assert read(books).count("+") == opened + 1


def test_a_plug_in_is_asked_how_many_steps_it_takes(tmp_path):
    told = in_process("check", write_tank(tmp_path / "tank"), "simulator.max_steps=20", code=2)
    assert "trains for 16 steps" in " ".join(told.stderr.split())


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ({"train": {"batch_size": 3}}, "train.batch_size"),
        ({"collect": {"episodes": 6, "shards": 3}}, "collect.shards"),
        ({"sweep": {"settings": {"train.learning_rate": [0.1, 0.2]}}}, "sweep.parallel"),
        ({"env": {"name": "cartpole"}}, "simulator.max_copies"),
    ],
)
def test_what_would_open_too_many_copies_is_refused(tmp_path, books, more, key):
    assert key in check(tmp_path, written(books, {"max_copies": 2}) | more, code=2)


def test_processes_and_retries_share_one_cap(tmp_path, books):
    recipe = recipe_from_json(written(books, {"max_steps": 50}))

    def take_all(_):
        with metered(str(tmp_path), "run", recipe, "collect", 0), suppress(OutOfStepsError):
            meter = current_meter()
            while True:
                meter.spend(1)
        return meter.spent

    killed = metered(str(tmp_path), "run", recipe, "train", 0)
    killed.__enter__()
    current_meter().spend(20)
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(take_all, range(3))) == 30
    killed.__exit__(None, None, None)


class Surviving(NoisyReferee):
    """An episode is as long as it is good, so the steps that are left depend on the results."""

    affords, _actions = PolicyReferee.affords, 0

    def __init__(self, grows=0):
        super().__init__()
        self._runner, self.grows, self.batches = self, grows, 0

    def played(self, episodes):
        return episodes

    def run(self, agent, episodes, seed):
        length = np.ceil(seed.child(agent.name).numpy().exponential(strength(agent), episodes))
        self.batches += 1
        length += self.grows * (self.batches > 3)
        current_meter().spend(length.sum())
        return {"return": length, "length": length}


def capped(cap, ours, seed=0, grows=0):
    with (meter := Meter()).counting(), meter.at_most(cap):
        return evaluation(Surviving(grows), ours, 20, seed, pairs=8, gate={"batch": 8})


def test_a_shortened_gate_promotes_an_equal_no_more_often_than_alpha():
    verdicts = [capped(2500, 20, seed).verdict for seed in range(200)]
    assert sum(each.passed for each in verdicts) <= 10
    assert sum("not judged" in each.reason for each in verdicts) <= 10
    better = capped(9000, 80).verdict
    assert better.passed
    assert re.search(r"simulator.max_steps leaves the gate \d+ of its 312 seeds", better.reason)


def test_a_cap_that_is_not_reached_changes_nothing():
    assert capped(10**7, 30) == capped(np.inf, 30)


@pytest.mark.parametrize(("cap", "grows"), [(9000, 200), (100, 0)])
def test_a_gate_that_runs_out_promotes_nothing_and_blames_nobody(cap, grows):
    found = capped(cap, 80, grows=grows)
    assert not found.verdict.passed
    assert not found.verdict.unfit
    assert found.verdict.estimate is None
    assert "not judged. The steps that simulator.max_steps allows" in found.verdict.reason
    assert [alarm.kind for alarm in found.alarms] == ["unjudged"]
    assert bool(found.scores) == bool(found.champion_scores) == bool(grows)


def test_a_challenger_that_crashes_the_simulator_far_more_often_is_not_promoted():
    def referee(deaths):
        def score(params, episodes, seed, fingerprints):
            meter = current_meter()
            meter.spend(episodes)
            meter.deaths += deaths[params["strength"]]
            return {"return": seed.numpy().random(episodes) + params["strength"]}

        runner = SimpleNamespace(cap=None, score=score, info_scores=(), cuts=[])
        runner.env = SimpleNamespace(may_repeat=False)
        return PolicyReferee(lambda greedy: runner, "greedy", "return")

    with Meter().counting():
        assert evaluation(referee({0: 1, 1: 1}), 1, 0).verdict.passed
        verdict = evaluation(referee({0: 0, 1: 1}), 1, 0).verdict
    assert not verdict.passed
    assert "It made the simulator crash: 17 of 17 deaths" in verdict.reason


@pytest.mark.slow
def test_the_step_before_a_death_bootstraps_and_the_fatal_one_teaches_nothing(books):
    values = written(books, {"max_copies": 1}, costly(books, 1, kills=[3]))
    method = build_method(recipe_from_json(values))
    state = method.initial_state(Seed(0).key())
    with closing(method.trainer(None, Seed(0))) as trainer:
        gathered = trainer.batch(0, range(1), state)
    rows, numbers = gathered.rollout, method.learner.numbers()
    assert rows.idle[0].tolist() == [0, 0, 1, 0, 0, 0, 0, 0]
    assert np.isfinite(rows.episodes["length"][0]).tolist() == [0] * 7 + [1]
    advantage = method.learner.sequences(gathered, numbers).targets.advantage.ravel()
    value = rows.extras.value[0]
    expected = rows.reward[0, 1] + numbers["discount"] * value[2] - value[1]
    np.testing.assert_allclose(advantage[1:3], [expected, 0], rtol=1e-5)


@pytest.mark.slow
def test_a_whole_run_keeps_both_caps(tmp_path, books):
    values = written(
        books,
        {"max_copies": 3, "max_steps": 2400},
        generations=2,
        baseline="tests.support.costly:lazy",
        collect={"episodes": 6, "shards": 2, "player": "challenger"},
        evaluate=PPO["evaluate"] | {"actions": "both", "info": ["cost"]},
    )
    (path := tmp_path / "recipe.yaml").write_text(json.dumps(values))
    sparring("run", path, "--store", tmp_path / "store", env={"PYTHONPATH": str(ROOT)})
    assert most_open(books) == 3
    assert 1200 < steps(books) <= 2400
    line = Line(Store.open(str(tmp_path / "store")), "costly")
    first, second = (line.manifest(n, "evaluate").result(Evaluation).verdict for n in (1, 2))
    assert first.passed
    assert "simulator.max_steps leaves the gate" in first.reason
    assert second.estimate is not None
    assert not list((tmp_path / "store").glob("runs/*.json"))


@pytest.mark.slow
@pytest.mark.parametrize("method", [{}, SAC], ids=["ppo", "sac"])
def test_deaths_in_training_and_at_the_gate_are_survived_and_counted(tmp_path, books, method):
    env = costly(books, 2, kills=[30, 150])
    recipe = recipe_from_json(written(books, {"max_copies": 2, "max_steps": 600}, env) | method)
    line = run_generations(recipe, tmp_path / "store")
    assert most_open(books) == 2
    assert steps(books) <= 600 + 5  # These tests run ingest, with its one episode, unmetered.
    assert line.manifest(1, "train").summary["simulator_deaths"] == 1
    assert line.manifest(1, "train").summary["replay_size"] == (95 if method else 0)
    found = line.manifest(1, "evaluate").result(Evaluation)
    assert "deaths of the simulator's processes: 1" in found.verdict.reason
    assert found.scores["length"] == found.champion_scores["length"] == 5


def repeating(books, workers=0):
    return costly(books, workers, length=6) | {"wrappers": ["tests.support.costly:Thrice"]}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_repeated_actions_count_as_the_simulator_takes_them(books, workers):
    meter, env = Meter(), build(repeating(books, workers))
    with meter.counting(), closing(env.open(2)) as batch:
        batch.reset([0, 1])
        for _ in range(3):
            batch.step(np.zeros(2, int))
        assert meter.spent == steps(books) == 18
        with meter.at_most(10), pytest.raises(OutOfStepsError):
            [batch.step(np.zeros(2, int)) for _ in range(9)]
    assert 24 <= steps(books) <= 28


def test_a_night_is_planned_in_the_simulators_own_steps(tmp_path, books):
    env = repeating(books) | {"time_limit": 6}
    told = check(tmp_path, written(books, {"max_copies": 2, "max_steps": 300}, env), code=2)
    assert "trains for 288 steps" in told
    assert "episodes, of up to 6 steps" in told


def test_the_gate_affords_a_third_of_the_seeds_if_each_action_is_taken_thrice(books):
    policy = Policy(lambda _, carry, *rest: (np.zeros(4, int), carry), lambda _: (), None, "")
    runner = EpisodeRunner(policy, build(repeating(books)), 4, None)
    referee = PolicyReferee(lambda _: runner, "greedy", "return")
    with (meter := Meter()).counting(), meter.at_most(24 + 600), closing(referee):
        played = referee.run(Contestant("agent", None), 4, Seed(0))
        assert referee.affords([played], 4, 0) == 100
