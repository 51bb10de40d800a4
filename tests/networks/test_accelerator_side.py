"""What is traced where the default device is no CPU. Nothing here runs on an accelerator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.games.go import rules
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.layers import playing_dtype
from sparring.methods.selfplay.network import GameModel
from sparring.networks.cpu.dense import dense
from sparring.networks.cpu.groups import GROUP, group_size
from tests.support.loop import tiny_go

KEY = jax.random.key(0)


@pytest.fixture(params=["cpu", "gpu", "tpu"])
def accelerator(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)
    return request.param != "cpu"


def test_go_plays_in_bfloat16_and_convolves_by_xla(accelerator):
    assert playing_dtype("auto") == (jnp.bfloat16 if accelerator else jnp.float32)
    model = GameModel(tiny_go(), jnp.float32)
    traced = jax.make_jaxpr(model.apply)(jax.eval_shape(model.init, KEY), rules.empty(2, 5, 0))
    assert ("conv_general_dilated" in str(traced)) == accelerator


def test_all_boards_are_searched_at_once_and_none_waits(accelerator):
    assert group_size(64) == (64 if accelerator else GROUP)
    before = np.int8([batched_play.OPEN] * 25 + [0] * 103)
    orders = batched_play.in_full_groups(before, np.arange(128), devices=2)
    assert (orders == before).all() == accelerator


def test_the_dense_layer_leaves_the_compiler_free(accelerator):
    layer, x = dense(2), jnp.ones((3, 4))
    gradient = jax.grad(lambda params: layer.apply(params, x).sum())
    traced = jax.make_jaxpr(gradient)(jax.eval_shape(layer.init, KEY, x))
    assert ("optimization_barrier" in str(traced)) != accelerator
