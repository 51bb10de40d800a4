"""PPO and A2C: their losses, their targets, and that they learn."""

from contextlib import closing
from functools import partial
from itertools import islice

import jax
import numpy as np
import pytest

from sparring.arena.referees import Contestant
from sparring.common.seeds import Seed
from sparring.learner.state import State
from sparring.learner.trainer import Step
from sparring.methods.actor_critic.losses import Targets, actor_critic_loss
from sparring.methods.actor_critic.settings import Algorithm
from sparring.methods.base import build_method
from sparring.networks.cpu.shuffle import shuffles
from sparring.networks.distributions import Categorical
from sparring.recipe.loading import load_recipe
from tests.support import OPTIMISED
from tests.support.agents import gymnasium, random_params, recipe

pytestmark = pytest.mark.slow

MAZE = {"name": "tmazev2", "length": 2, "time_limit": 3}


def start(method):
    params = random_params(lambda key: method.initial_state(key).params, scale=0.2)
    return State(params, jax.jit(method.learner.optimiser().init)(params))


def train(method, state, updates, options=None):
    """Yields the state and the metrics after each update."""
    with closing(method.trainer(None, Seed(0))) as trainer:
        key = jax.random.key(0)
        carry = jax.jit(trainer.begin)(state, key)

        @partial(jax.jit, compiler_options=options)
        def update(state, carry, batch, count):
            return trainer.update(state, carry, batch, Step(jax.random.fold_in(key, count), count))

        for count in range(updates):
            batch = trainer.batch(count, range(method.recipe.train.batch_size), state)
            state, carry, metrics = update(state, carry, batch, count)
            yield state, metrics


@pytest.mark.parametrize(
    ("kind", "policy_loss", "weight"),
    [
        ("a2c", -np.mean([2, 2, -2, -2]) * np.log(0.5) - np.log(0.5) / 4, 0.5),
        # The clip binds only where it makes the gain smaller.
        ("ppo", -np.mean([1.2 * 3, 0.5 * 2, 2 * -2, 0.8 * -2]), 0.25),
    ],
)
def test_the_losses_by_hand(kind, policy_loss, weight):
    targets = Targets(
        action=np.zeros(4, int),
        log_prob=np.log(0.5 / np.array([2, 0.5, 2, 0.5])),
        advantage=np.float32([3, 2, -2, -2]),
        value=np.full(4, 3.0),
    )
    numbers = {"entropy_weight": 0.1, "least_ratio": 0.8, "most_ratio": 1.2}
    loss, _ = jax.jit(actor_critic_loss, static_argnums=3)(
        Categorical(np.zeros((4, 2))), np.ones(4), targets, Algorithm(kind=kind), numbers
    )
    assert loss == pytest.approx(policy_loss + weight * 4 - 0.1 * np.log(2), rel=1e-5)


@pytest.mark.parametrize(
    ("env", "model"),
    [({"name": "tmazev1", "length": 3, "time_limit": 7}, "gtrxl"), (gymnasium("Counter"), "lstm")],
    ids=["compiled", "host"],
)
def test_ppos_first_ratio_is_one_when_chunks_are_replayed_from_their_memories(env, model):
    algorithm = {"rollout": 10, "chunk": 5, "epochs": 1, "minibatches": 1, "clip": 1e-5}
    method = build_method(
        recipe(
            env,
            model={"kind": model, "block": "pre-norm"},
            algorithm=algorithm,
            train={"batch_size": 4, "accumulate": 2},
        )
    )
    # From the second update on, the first chunk too starts in the middle of an episode.
    assert [float(metrics["clipped"]) for _, metrics in train(method, start(method), 3)] == [0] * 3


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_a_time_limit_bootstraps_with_the_memory_of_its_own_episode(ending):
    algorithm = {"kind": "a2c", "rollout": 4, "discount": 0.9, "gae_lambda": 0.0}
    settings = {"model": {"kind": "gru"}, "algorithm": algorithm, "train": {"batch_size": 1}}
    method = build_method(recipe(gymnasium("Counter", ending=ending), **settings))
    state, network = start(method), method.learner.network
    with closing(method.trainer(None, Seed(0))) as trainer:
        gathered = trainer.batch(0, range(1), state)
    targets = jax.jit(method.learner.sequences)(gathered, trainer.numbers()).targets.value[0]
    episode = np.arange(4, dtype=np.float32).reshape(4, 1, 1), np.zeros((4, 1), bool)
    values = jax.jit(network.apply)({"params": state.params}, network.initial_memory(1), *episode)[
        2
    ]
    following = np.asarray(values)[[1, 2, 3, 1], 0] * [1, 1, ending == "truncated", 1]
    np.testing.assert_allclose(targets, 1 + 0.9 * following, atol=1e-6)


@pytest.mark.parametrize("count", [6, 2**16, 2**16 + 1])
def test_shuffles_are_permutations_that_favour_no_place(count):
    orders = np.asarray(shuffles(jax.random.key(0), max(120_000 // count, 1), count))
    assert (np.sort(orders) == np.arange(count)).all()
    thirds = np.broadcast_arrays(3 * orders // count, 3 * np.arange(count) // count)
    shares = np.histogram2d(*map(np.ravel, thirds), bins=3)[0] / orders.size
    np.testing.assert_allclose(shares, 1 / 9, atol=0.005)


def test_target_kl_ends_an_update_and_annealing_reaches_its_final_values():
    anneal = {"updates": 2, "power": 2.0, "learning_rate": 0.0, "entropy_weight": 0.1}
    algorithm = {
        "rollout": 4,
        "epochs": 2,
        "minibatches": 2,
        "target_kl": 1e-5,
        "entropy_weight": 0.5,
    }
    method = build_method(
        recipe(
            MAZE,
            model={"kind": "none"},
            algorithm=algorithm | {"anneal": anneal},
            train={"learning_rate": 0.2},
        )
    )
    states, metrics = zip(*train(method, start(method), 3), strict=True)
    assert [row["learning_rate"] for row in metrics] == pytest.approx([0.2, 0.05, 0])
    assert [row["entropy_weight"] for row in metrics] == pytest.approx([0.5, 0.2, 0.1])
    assert [row["skipped"] for row in metrics] == [0.75, 0.75, 0]
    biases = [state.params["critic"]["bias"][0] for state in states]
    assert biases[0] != biases[1] == biases[2]
    # Adam's first step is the learning rate, so exactly one was taken.
    before = start(method).params["critic"]["bias"][0]
    assert abs(biases[0] - before) == pytest.approx(0.2, rel=1e-3)


@pytest.mark.parametrize("actions", ["multi", "continuous"])
def test_ppo_learns_each_kind_of_action_from_a_nested_observation(actions):
    method = build_method(
        recipe(
            gymnasium("Echo", actions=actions),
            model={"kind": "none", "width": 16},
            algorithm={"rollout": 8, "minibatches": 1, "entropy_weight": 0.0},
            train={"learning_rate": 0.01},
            evaluate={"actions": "greedy"},
        )
    )
    *_, (state, _) = train(method, start(method), 80)
    with closing(method.referee(None)) as referee:
        # Whoever ignores the cue gets 0.75 at most.
        assert referee.run(Contestant("", state.params), 16, Seed(0))["return"].min() > 0.85


def test_recipes_that_differ_only_in_numbers_share_one_program():
    def program(rate, **numbers):
        algorithm = {"rollout": 4, "epochs": 1, "minibatches": 1} | numbers
        settings = {"algorithm": algorithm, "train": {"learning_rate": rate}}
        method = build_method(recipe(MAZE, model={"kind": "none"}, **settings))
        trainer, key = method.trainer(None, Seed(0)), jax.random.key(0)
        state = jax.eval_shape(method.initial_state, key)
        carry, step = jax.eval_shape(trainer.begin, state, key), Step(key, 0, trainer.numbers())
        return jax.jit(trainer.update).lower(state, carry, None, step).as_text()

    other = {"discount": 0.9, "gae_lambda": 0.8, "clip": 0.1}
    assert program(0.1) == program(0.2, **other)


def t_maze_successes(reset, stretches):
    """Yields the success of each 30 updates, which are about 3,000 episodes."""
    changes = ["env.length=5", "train.learning_rate=0.001", "algorithm.anneal=null"]
    method = build_method(load_recipe("memory-tmaze", [*changes, f"model.reset={reset}"]))
    state = jax.jit(method.initial_state)(jax.random.key(0))
    updates = train(method, state, 30 * stretches, OPTIMISED)
    for _ in range(stretches):
        yield np.nanmean([metrics["success"] for _, metrics in islice(updates, 30)])


def test_agalite_solves_the_t_maze_by_its_memory():
    # When it finds the cue depends on rounding, and so on the processor.
    found = (n for n, success in enumerate(t_maze_successes("episode", 60), 1) if success >= 0.95)
    stretches = next(found, None)
    assert stretches
    assert 0.4 < max(t_maze_successes("step", stretches)) < 0.6
