"""The method `ppo` in the loop."""

import json
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import sparring
from sparring.acting.episodes import EpisodeRunner, Policy
from sparring.arena.evidence import Contestant, UnsoundError
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.base import BadValueError
from sparring.methods.actor_critic.learner import discounted_so_far
from sparring.methods.base import build_method
from sparring.networks.moments import merged, no_moments
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.store.generations import read_rows
from tests.support import agents
from tests.support.loop import run_generations, start
from tests.support.own_envs import Shelves, own, ppo

FIRST_LEGAL = Policy(
    lambda _, carry, seen, key: (seen["action_mask"].argmax(-1), carry), lambda _: (), None, ""
)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    evaluate = {
        "pairs": 32,
        "gate": {"pairs": 32, "batch": 8, "score": "sum/books.missed", "lower_is_better": True},
        "floors": [{"score": "cost", "at_most": 6}],
        "env": {"options": {"fee": 2}},
    }
    recipe = ppo(own("Shelves"), train={"steps": 30}, evaluate=evaluate)
    return run_generations(recipe, tmp_path_factory.mktemp("store"))


@pytest.mark.slow
def test_it_learns_under_a_mask_from_raw_prices_and_is_gated_on_info(line):
    untrained, trained = read_rows(line, line.registry())
    assert untrained.scores["return"] < 220 < 280 < trained.scores["return"]
    assert trained.scores["sum/books.missed"] == pytest.approx(3 - trained.scores["return"] / 100)
    assert trained.scores["cost"] == 6  # The held-out variant's fee, at the third step.
    assert trained.promoted
    assert trained.verdict["estimate"] < 0


@pytest.mark.slow
def test_the_checkpoint_holds_the_statistics_and_plays_on_raw_observations(line):
    agent, env = sparring.load_policy("own", line.store.uri), Shelves()
    (statistics,) = agent.params["statistics"].values()
    assert statistics["count"] == 30 * 8 * 16
    np.testing.assert_allclose(statistics["mean"], 1001.5, atol=0.1)
    np.testing.assert_allclose(statistics["variance"], 1.25, atol=0.1)
    starts = [env.reset(seed=0)]
    rewards = []
    for _ in range(100):
        prices, info = starts.pop()
        rewards.append(env.step(agent(prices, info["action_mask"]))[1])
        starts.append(env.reset())
    assert np.mean(rewards) > 90


@pytest.mark.parametrize(("mask", "workers"), [("observation", 0), ("info", 0), ("method", 2)])
def test_masks_and_info_reach_the_scores(mask, workers):
    env = build_method(ppo(own("Shelves", mask=mask) | {"workers": workers})).env
    names = ["cost", "sum/cost", "mean/cost", "min/cost", "max/cost"]
    with closing(EpisodeRunner(FIRST_LEGAL, env, 4, 10, names)) as runner:
        scores = runner.score({}, 7, Seed(0))
    assert [scores[name].tolist() for name in names] == [[value] * 7 for value in (3, 6, 2, 1, 3)]


@pytest.mark.parametrize(
    ("broken", "message"),
    [("price", r"observation/observation\[1\] is not finite: nan"), ("stock", "allows no action")],
)
def test_a_bad_observation_fails_training_and_passes_no_gate(broken, message):
    method = build_method(ppo(own("Shelves", broken=broken)))
    with closing(method.env.open(1)) as batch:
        action = batch.reset([0])["action_mask"].argmax(-1)
        action = batch.step(action).observation["action_mask"].argmax(-1)
        with pytest.raises(BadValueError, match=message):
            batch.step(action)
    method.acting = lambda greedy: FIRST_LEGAL
    with closing(method.referee(None)) as referee, pytest.raises(UnsoundError, match=message):
        referee.run(Contestant("own@1", {}), 2, Seed(0))


@pytest.mark.parametrize(
    ("env", "evaluate", "message"),
    [
        ({}, {"gate": {"score": "sum/kost"}}, "no score 'kost'.*length, cost, books.missed"),
        ({"action_mask": "method"}, {}, r"has no method action_masks\(\)"),
        ({"wrappers": ["NormalizeObservation"]}, {}, "NormalizeObservation keeps statistics"),
        ({"wrappers": ["NormalizeReward"]}, {}, "NormalizeReward keeps statistics"),
        ({"wrappers": ["FrameStack"]}, {}, r"env.wrappers\[0\]: FrameStack cannot be loaded"),
        ({"wrappers": ["FrameStackObservation"]}, {}, "cannot wrap.*stack_size"),
        ({"vectorized": True}, {}, "not registered with a vector_entry_point"),
        ({}, {"env": {"options": {"mask": "none"}}}, "evaluate.env must leave the shapes"),
    ],
)
def test_what_cannot_work_is_refused_before_a_line_begins(env, evaluate, message, tmp_path):
    with pytest.raises(InputError, match=message):
        start(ppo(own("Shelves") | env, evaluate=evaluate), tmp_path)
    assert not list(tmp_path.glob("lines/own/**/*.json"))


def test_a_memory_agent_is_refused_a_running_wrapper_too():
    recipe = agents.recipe(own("Shelves") | {"wrappers": ["NormalizeObservation"]})
    with pytest.raises(InputError, match="NormalizeObservation keeps statistics"):
        recipe.try_out()


def test_moments_and_discounted_returns_by_hand():
    values = np.random.default_rng(0).normal(5, 3, (6, 4, 2))
    moments = merged(merged(no_moments((2,)), values[:1]), values[1:])
    np.testing.assert_allclose(moments["mean"], values.mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(moments["variance"], values.var((0, 1)), rtol=1e-5)
    ended = np.array([[False, True, False]])
    rows = SimpleNamespace(reward=np.float32([[1, 2, 4]]), terminated=ended, truncated=ended)
    after, totals = discounted_so_far(np.float32([2]), rows, 0.5)
    assert (after.tolist(), totals.tolist()) == ([4], [[2, 3, 4]])


def test_a_budget_in_environment_steps_survives_storing_and_smoke(tmp_path):
    file = tmp_path / "budget.yaml"
    file.write_text("method: ppo\nenv: {id: CartPole-v1}\ntrain: {env_steps: 5000}")
    recipe = load_recipe(file)
    assert (recipe.env.name, recipe.train.steps) == ("gymnasium", 3)
    assert recipe_from_json(recipe.to_json(), ["algorithm.rollout=64"]).train.steps == 5
    assert load_recipe(file, smoke=True).train.steps == 4
    assert load_recipe(file, ["env.options.sutton_barto_reward=true"]).env.options
    with pytest.raises(InputError, match=r"train\.env_steps=5000 sets the budget too"):
        load_recipe(file, ["train.steps=7"])
    with pytest.raises(InputError, match=r"evaluate\.env\.option: env has no such key"):
        load_recipe(file, ["evaluate.env.option.gravity=2"])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_entry_point_gives_the_steps_of_single_copies(mode):
    env = own("Counters-v0", mode=mode, ending="truncated") | {"vectorized": True}
    with closing(build_method(ppo(env)).env.open_for_training(2)) as batch:
        batch.reset([0, 1])
        steps = [(batch.idle()[0], batch.step(np.array([0, 1]))) for _ in range(8)]
    real = [step for idle, step in steps if not idle][:6]
    assert [step.final_observation[0, 0] for step in real] == [1, 2, 3, 1, 2, 3]
    assert [step.truncated[0] for step in real] == [0, 0, 1, 0, 0, 1]
    assert real[2].success.tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "model", "length"),
    [
        (own("Counters-v0", mode="NextStep", ending="terminated") | {"vectorized": True}, {}, 3),
        ({"name": "cartpole", "time_limit": 4}, {"memory": "gru", "memory_width": 4}, 4),
    ],
)
def test_it_trains_in_a_vector_entry_point_and_with_a_memory(env, model, length, tmp_path):
    line = run_generations(ppo(env, model=model, train={"steps": 20}), tmp_path)
    log = line.store.read(line.manifest(1, "train"), "metrics.jsonl").splitlines()
    assert {json.loads(row)["length"] for row in log} == {length}
    if not model:  # The counter shows all that its value depends on.
        assert json.loads(log[0])["explained_variance"] < json.loads(log[-1])["explained_variance"]
