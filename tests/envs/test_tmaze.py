"""The T-Mazes, and through them compiled rollouts, the referee and recording."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.api import episode_metrics, roll_out, start_actors
from sparring.arena.referees import Contestant
from sparring.common.seeds import Seed
from sparring.envs.tmaze.environment import DOWN, LEFT, RIGHT, UP
from sparring.methods.base import Policy, Shard
from sparring.methods.onpolicy.method import OnPolicyMethod
from tests.support.agents import build, recipe
from tests.support.rlds import read_steps

LENGTH = 5
MAZE = {"name": "tmazev2", "length": LENGTH}
AGENT = Contestant("scripted@1", {})


def scripted(greedy):
    """Walks to the junction, and turns as the cue said or, unless greedy, at random."""

    def act(params, carry, observation, key):
        steps, cue = carry
        cue = jnp.where(steps == 0, observation[:, 0].astype(int), cue)
        turn = cue if greedy else jax.random.randint(key, cue.shape, 0, 2)
        return jnp.where(steps < LENGTH - 1, RIGHT, turn), (steps + 1, cue)

    return Policy(act, lambda count: (np.zeros(count, np.int32),) * 2, None, "")


class Scripted(OnPolicyMethod):
    initial_state = trainer = None
    acting = staticmethod(scripted)


def referee():
    return Scripted(recipe(MAZE, evaluate={"actions": "both"})).referee(None)


def bits(observation):
    return "".join(str(int(bit)) for bit in observation)


@pytest.mark.parametrize(
    ("name", "cues", "places"),
    [
        ("tmazev1", ["011", "110"], ["101", "101", "101", "010"]),
        ("tmazev2", ["0100000000", "1000000000"], [f"{gray:010b}" for gray in (0, 1, 3, 2)]),
    ],
)
def test_the_rules_step_by_step(name, cues, places):
    batch = build({"name": name, "length": 4}).open(400)
    first = batch.reset(range(400))
    goals = np.array([cues.index(bits(row[:-6])) for row in first])
    assert 0.4 < goals.mean() < 0.6
    assert not first[:, -6:].any()
    walk = [(LEFT, 0), (UP, 0), (RIGHT, 1), (LEFT, 0), (RIGHT, 1), (DOWN, 1), (RIGHT, 2)]
    for action, position in [*walk, (RIGHT, 3), (RIGHT, 3), (LEFT, 3)]:
        step = batch.step(np.full(400, action))
        assert {bits(row[:-6]) for row in step.observation} == {places[position]}
        assert 0.45 < step.observation[:, -6:].mean() < 0.55
        assert step.reward == pytest.approx(-0.1)
        assert not step.terminated.any()
    step = batch.step(np.full(400, UP))
    assert step.terminated.all()
    assert step.reward.tolist() == np.where(goals == UP, 4, -1).tolist()
    assert step.success.tolist() == (goals == UP).tolist()
    assert {bits(row[:-6]) for row in step.final_observation} == {places[3]}
    assert {bits(row[:-6]) for row in step.observation} == set(cues)


def test_a_rollout_crosses_a_time_limit_and_reports_whole_undiscounted_episodes():
    env = build(MAZE | {"time_limit": 5})

    def act(steps, observation, first, key):
        return jnp.full(2, RIGHT), jnp.where(first, 0, steps) + 1, None

    def distribution_and_value(steps, observation):
        return 10 * steps + observation[:, 2:10].sum(-1)

    @jax.jit
    def roll(actors):
        actors, rollout = roll_out(env, act, actors, jax.random.key(0), 3, distribution_and_value)
        return actors, rollout, episode_metrics(rollout)

    actors = jax.jit(lambda key: start_actors(env, np.zeros(2, np.int32), key, 2))(
        jax.random.key(0)
    )
    actors, _, metrics = roll(actors)
    assert np.isnan(metrics["return"])
    _, rollout, metrics = roll(actors)
    assert not rollout.terminated.any()
    assert rollout.truncated[:, 0].tolist() == [False, True, False]
    assert rollout.first[:, 0].tolist() == [False, False, True]
    # After five steps, at position 4, whose Gray code has two bits set.
    assert rollout.final_value[1].tolist() == [52, 52]
    assert metrics == pytest.approx({"return": -0.5, "length": 5, "success": 0})


def test_a_scripted_agent_earns_the_closed_form_and_a_guesser_half_the_successes():
    judge = referee()
    scores = judge.run(AGENT, 400, Seed(0))
    assert judge.score == "success"
    assert scores["return"] == pytest.approx(4 - 0.1 * (LENGTH - 1))
    assert scores["length"].tolist() == [LENGTH] * 400
    assert scores["success"].all()
    assert 0.4 < scores["sampled_success"].mean() < 0.6
    again, other = (judge.run(AGENT, 400, Seed(seed))["sampled_success"] for seed in (0, 1))
    assert again.tolist() == scores["sampled_success"].tolist() != other.tolist()


def test_an_episode_is_shown_to_its_last_action(capsys):
    judge = referee()
    exhibit = judge.illustrate(AGENT, Seed(0))
    assert [step["text"].splitlines()[1].index("@") for step in exhibit["steps"]] == [0, 1, 2, 3, 4]
    assert exhibit["return"] == pytest.approx(3.6)
    outcome = judge.play({}, Seed(0), {})
    shown = capsys.readouterr().err
    assert outcome == pytest.approx({"return": 3.6, "length": 5, "success": 1})
    assert "step 1: right, reward -0.1" in shown
    assert shown.endswith("reward 4\n\n")


@pytest.mark.parametrize(("limit", "terminal"), [(100, True), (3, False)])
def test_recorded_episodes_keep_each_action_with_its_observation(tmp_path, limit, terminal):
    out = SimpleNamespace(write=lambda name, data: (tmp_path / name).write_bytes(data))
    method = Scripted(
        recipe(MAZE, evaluate={"max_steps": limit}, collect={"episodes": 3, "actions": "greedy"})
    )
    summary = method.collect({}, Shard(0, Seed(0), out, lambda done, total: None))
    episodes = read_steps(tmp_path, "train")
    actions = min(limit, LENGTH)
    assert (summary["episodes"], summary["steps"]) == (len(episodes), 3 * (actions + 1))
    for steps in episodes:
        codes = [int(bits(row[2:10]), 2) for row in steps["observation"]]
        assert codes == [0, 1, 3, 2, 6, 6][: actions + 1]
        turn = int(steps["observation"][0, 0])
        assert steps["action"][:-1].tolist() == [*[RIGHT] * 4, turn][:actions]
        assert steps["reward"][:-1] == pytest.approx([*[-0.1] * 4, 4][:actions])
        assert steps["discount"][:-1].tolist() == [1, 1, 1, 1, 0][:actions]
        assert np.flatnonzero(steps["is_first"]).tolist() == [0]
        assert np.flatnonzero(steps["is_last"]).tolist() == [actions]
        assert np.flatnonzero(steps["is_terminal"]).tolist() == [actions] * terminal
