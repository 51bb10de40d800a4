"""The code for an accelerator, run on the CPU, gives the answers of the code for a CPU."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.envs.tmaze.environment import TMazeV2
from sparring.games.go import rules
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.layers import playing_dtype
from sparring.methods.selfplay.network import GameModel
from sparring.networks.cpu import groups
from sparring.networks.cpu.conv import conv
from sparring.networks.cpu.dense import dense
from tests.support.agents import random_params
from tests.support.loop import tiny_go


@pytest.fixture
def on_both(monkeypatch):
    """Gives a function's results as for a CPU and as for a GPU, which must differ in their code."""

    def run(function, *arguments):
        traced = []
        for backend in ("cpu", "gpu"):
            monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
            traced.append(jax.jit(lambda *given: function(*given)).trace(*arguments))
        monkeypatch.undo()
        assert str(traced[0].jaxpr) != str(traced[1].jaxpr)
        return [each.lower().compile()(*arguments) for each in traced]

    return run


def test_go_is_played_alike_in_the_accelerators_precision(on_both):
    boards = rules.empty(2, 5, 0)
    params = random_params(GameModel(tiny_go(), jnp.float32).init, scale=0.1)

    def outputs(params):
        return GameModel(tiny_go(), playing_dtype("auto")).apply(params, boards)

    exact, rounded = on_both(outputs, params)
    assert np.abs(exact.logits).max() > 0.05
    chex.assert_trees_all_close(exact, rounded, atol=0.01)


@pytest.mark.parametrize("layer", [dense(2), conv(2, (3, 3), 2)], ids=["dense", "conv"])
def test_the_layers_have_the_same_gradients(on_both, layer):
    x = np.random.default_rng(0).normal(size=(2, 6, 5, 3)).astype("float32")
    gradient = jax.grad(lambda params, x: jnp.sin(layer.apply(params, x)).sum(), argnums=(0, 1))
    chex.assert_trees_all_close(*on_both(gradient, random_params(layer.init, x), x), atol=1e-4)


@pytest.mark.parametrize("time_limit", [1, 5])
def test_environments_restart_alike_without_a_branch(on_both, time_limit):
    env, keys = TMazeV2(2, time_limit), jax.random.split(jax.random.key(0), 4)

    def step(keys):
        return env.step_all(env.reset_all(keys)[0], jnp.arange(4), keys[::-1])

    np.testing.assert_equal(*map(jax.tree.leaves, jax.device_get(on_both(step, keys))))


@pytest.mark.parametrize(("backend", "searched"), [("cpu", [32, 32]), ("gpu", [39, 64])])
def test_only_a_cpu_makes_boards_wait_for_a_full_group(monkeypatch, backend, searched):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    before = np.int8([batched_play.OPEN] * 25 + [0] * 103)
    orders = batched_play.in_full_groups(before, np.arange(128), 2, groups.group_size(64))
    assert (orders == 0).reshape(2, 64).sum(axis=1).tolist() == searched
