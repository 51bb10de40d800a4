"""Both ways of learning against a loss written out by hand, and a line that learns."""

import json
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import stop_gradient

from sparring.arena.referees import Contestant
from sparring.arena.results import CHAIN_BLOB
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.cognitive.task import RECALL, STORE
from sparring.learner.trainer import Step
from sparring.loop.agents import load_agent
from sparring.methods.base import build_method
from sparring.methods.plasticity.agent import trainable
from sparring.methods.plasticity.episodes import EpisodeActor
from sparring.recipe.loading import load_recipe, recipe_from_json
from tests.support.agents import random_params
from tests.support.loop import run_generations

pytestmark = pytest.mark.slow

BATCH, STEPS, DISCOUNT, ENTROPY, LAMBDA = 6, 4, 0.9, 0.3, 0.6
KEY = jax.random.key(3)


def small(*overrides, env="{delay: 3, random_delay: true, size: 3}"):
    """Episodes of two to five steps, so some are padded and some are cut off."""
    fixed = [f"env={env}", f"algorithm.horizon={STEPS}"]
    fixed += ["model.width=8", f"train.batch_size={BATCH}"]
    return build_method(load_recipe("plasticity-match", [*fixed, *overrides]))


@cache
def by_hand():
    """The weights, and the online and episodic gradients by backpropagation through time."""
    method = small()
    agent, empty = method.agent, method.agent.empty_memory(BATCH)
    weights = trainable(random_params(method.initial_state, scale=0.5).params)
    for rate in ("gamma_plus", "gamma_minus"):
        weights["memory"]["layer_0"][rate][:] = 0.2

    player = EpisodeActor(method.env, agent)

    def losses(weights):
        def step(walk, key):
            walk, steps, policy, value = player.step(weights, walk, key)
            ahead = agent.step(weights, walk.memory, steps.following)[2]
            return walk, (steps, jax.nn.log_softmax(policy.logits), value, ahead)

        keys = jax.random.split(KEY, STEPS + 2)
        first = player.start(empty, keys[0], BATCH)
        _, (steps, log_pi, value, ahead) = jax.lax.scan(step, first, keys[2:])
        target = stop_gradient(steps.reward + DISCOUNT * ~steps.terminated * ahead)
        delta = steps.live * (target - value)
        chosen = jnp.where(steps.action, log_pi[..., 1], log_pi[..., 0])
        entropy = -(jnp.exp(log_pi) * log_pi).sum(-1)
        actor = (steps.asked * (-stop_gradient(delta) * chosen - ENTROPY * entropy)).sum()
        later = np.triu((DISCOUNT * LAMBDA) ** (np.arange(STEPS) - np.arange(STEPS)[:, None]))
        to_return = steps.live * (stop_gradient(later @ delta + value) - value)
        online = ((delta**2).sum() / 2 + actor) / BATCH
        episodic = (to_return**2).sum() / 2 / steps.live.sum() + actor / steps.asked.sum()
        return jnp.stack([online, episodic]), steps

    both, steps = jax.jit(jax.jacrev(losses, has_aux=True))(weights)
    assert not steps.live.all()
    assert (steps.live & ~steps.terminated)[-1].any()
    assert not (steps.reward * ~steps.live).any()
    return weights, jax.device_get(both)


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        [f"algorithm={{mode: episodic, td_lambda: {LAMBDA}, replay: {BATCH}}}"],
        [
            f"algorithm={{mode: episodic, td_lambda: {LAMBDA}, credit: traces}}",
            "train.accumulate=2",
        ],
    ],
    ids=["online", "episodic", "episodic-traces-in-parts"],
)
def test_the_gradient_is_that_of_the_published_loss(overrides):
    weights, expected = by_hand()
    method = small(*overrides)
    empty = method.agent.empty_memory(BATCH)
    found, _, _ = jax.jit(method.updates.gradient)(weights, empty, KEY, ENTROPY)
    assert np.abs(found["memory"]["layer_0"]["basal"]["kernel"]).max() > 1e-3
    for name in ("memory", "actor", "critic"):
        for ours, both in zip(*map(jax.tree.leaves, (found[name], expected[name])), strict=True):
            np.testing.assert_allclose(ours, both[int(bool(overrides))], atol=1e-5, rtol=1e-4)


def test_padding_changes_nothing_and_only_statistics_outlive_an_episode():
    agent, weights = small().agent, by_hand()[0]
    x = np.random.default_rng(0).normal(size=(BATCH, 5)).astype(np.float32)
    step, types = jax.jit(agent.step), np.zeros(BATCH, np.int32)
    memory, _, _ = step(weights, agent.empty_memory(BATCH), {"input": x, "type": types})
    padded, policy, value = step(weights, memory, {"input": 0 * x, "type": types})
    np.testing.assert_equal(*jax.device_get((padded, memory)))
    assert not policy.logits.any()
    assert not value.any()
    assert memory["memory"]["layer_0"]["strength"].any()
    after = jax.device_get(jax.jit(lambda memory: agent.between_episodes(memory, BATCH))(memory))
    assert not after["memory"]["layer_0"]["strength"].any()
    np.testing.assert_allclose(after["normalizer"]["mean"], [x.mean(0)] * BATCH, atol=1e-6)
    restored = agent.starting_memory(agent.published(weights, after), BATCH)
    np.testing.assert_equal(jax.device_get(restored), after)


def test_with_writes_on_store_steps_a_recall_only_reads():
    agent, weights = small("model.writes=store").agent, by_hand()[0]
    x = np.random.default_rng(0).normal(size=(BATCH, 5)).astype(np.float32)
    types = np.int32([STORE, RECALL] * (BATCH // 2))
    memory = jax.tree.map(
        lambda leaf: np.full(leaf.shape, 0.5, np.float32), agent.empty_memory(BATCH)
    )
    after, policy, _ = jax.jit(agent.step)(weights, memory, {"input": x, "type": types})
    changed = (np.array(after["memory"]["layer_0"]["strength"]) != 0.5).any(axis=1)
    assert changed.tolist() == (types == STORE).tolist()
    assert (np.array(policy.logits) != weights["actor"]["bias"]).all()


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    recipe = load_recipe("plasticity-online", ["train.steps=150", "evaluate.pairs=800"])
    return run_generations(recipe, tmp_path_factory.mktemp("store"))


def test_pair_association_is_learned_and_needs_the_memory(line):
    assert line.manifest(1, "evaluate").summary["scores"]["success"] >= 0.95
    params = load_agent(line.store, line.id(1, "train")).contestant().params
    assert params["memory"]["layer_0"]["gamma_plus"] == pytest.approx(0.01 * 0.9**0.5)
    assert (params["normalizer"]["gain"] == 1).all()
    cleared = build_method(load_recipe("plasticity-online", ["model.reset=step"])).referee(None)
    assert cleared.run(Contestant("cleared", params), 800, Seed(0))["success"].mean() < 0.25


def test_the_metrics_count_decisions_alone(line):
    manifest = line.manifest(1, "evaluate")
    results = json.loads(line.store.read(manifest, CHAIN_BLOB))
    confusion = np.array(results.pop("confusion"))
    assert confusion.sum() == 2 * 800
    assert results["accuracy"] == confusion.trace() / confusion.sum() >= 0.95
    assert 0.5 < results["mean/probability"] <= 1
    assert results["schedules/algorithm.entropy_weight"] == pytest.approx(0.1 * 0.9**0.5)
    assert results["schedules/train.learning_rate"] == pytest.approx(0.008 * 0.97**0.5)
    assert manifest.summary["metrics"] == results


def test_the_memory_method_trains_a_plastic_network_and_follows_state_rules():
    settings = {
        "env": {"name": "tmazev2"},
        "model": {"kind": "plastic", "width": 8, "readout_width": 0},
        "algorithm": {"kind": "a2c", "rollout": 3},
        "train": {"batch_size": 2, "transforms": {"state": [{"name": "average"}]}},
    }
    method = build_method(recipe_from_json({"name": "test", "method": "memory"} | settings))
    state, trainer = (
        jax.tree.map(abs, random_params(method.initial_state)),
        method.trainer(None, None),
    )
    update = jax.jit(
        lambda state: trainer.update(state, trainer.begin(state, KEY), None, Step(KEY, 0))
    )
    after, actors, metrics = update(state)
    before, after = (each.params["memory"]["layer_0"] for each in (state, after))
    assert np.isfinite(metrics["loss"])
    assert (before["basal"]["kernel"] != after["basal"]["kernel"]).any()
    one, other = np.array(actors.memory["layer_0"]["strength"])
    assert one.any()
    assert (one == other).all()


BFLOAT16 = "train.precision=bfloat16"
GRAPH = (
    "model.graph=[{kind: dense, width: 7}, {kind: normalizer}, {kind: memory, width: 5}, "
    "{kind: actor}, {kind: memory, name: second, inputs: [input, memory]}, {kind: critic}]"
)


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        ("radial-maze", ["model={layers: 2, plastic: {recurrent: true}, feedback: separate}"]),
        ("match-to-sample", ["model.kind=agalite", "algorithm.mode=episodic", BFLOAT16]),
        ("tmazev2", ["model.kind=peephole-lstm"]),
    ],
    ids=["plastic", "agalite", "peephole-lstm"],
)
def test_any_memory_fits_a_graph_of_layers(env, overrides):
    method = small(GRAPH, *overrides, env=f"{{name: {env}}}")
    state = jax.eval_shape(method.initial_state, KEY)
    assert state.params["actor"]["kernel"].shape[0] == 5
    assert state.params["critic"]["kernel"].shape[0] == 8
    assert state.params["averaged"]["normalizer.mean"].shape == (7,)
    carry = jax.eval_shape(method.updates.begin, state, KEY)
    after = jax.eval_shape(method.updates.update, state, carry, None, Step(KEY, 0))
    assert after[:2] == (state, carry)


def test_the_configuration_hash_covers_task_and_model_alone():
    changes = ["train.steps=7", "seed=1", "env.size=21", "model.width=21"]
    hashes = [load_recipe("plasticity-online", [each]).configuration_sha256() for each in changes]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.td_lambda=0.5", "needs stored episodes"),
        ("algorithm.credit=bptt", "needs stored episodes"),
        ("algorithm={mode: episodic, replay: 33}", "plays only"),
        ("model.plastic.memory=matrix", "a matrix has no traces"),
        ("model.reset=never", "train.transforms.state"),
        ("model.graph=[{kind: actor}]", "0 layers of kind critic"),
        ("model.graph=[{kind: actor, inputs: [x]}, {kind: critic}]", "'x' is no earlier layer"),
        ("model.graph=[{kind: actor}, {kind: critic}, {kind: dense}]", "no layer reads 'dense'"),
        ("env.name=tmazev2", "algorithm.horizon"),
        ("env={name: gymnasium, id: CartPole-v1}", "stepped on the host"),
        ("env.drawings=sampled", "has one drawing"),
        ("env.stimuli=embeddings", "name a .npy file"),
    ],
)
def test_settings_that_would_do_nothing_or_cannot_work_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("plasticity-online", [override])
