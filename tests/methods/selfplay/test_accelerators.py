"""What self-play does differently on an accelerator, run or lowered here."""

import re
from itertools import count
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.arena.referees import Contestant
from sparring.common.seeds import Seed
from sparring.games.chunks import Games
from sparring.games.go.game import Go
from sparring.learner.devices import DATA, local_mesh
from sparring.methods.selfplay import batched_play, training
from sparring.methods.selfplay.batched_play import GameSoFar, Lanes, Moved
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.players import network_player
from sparring.methods.selfplay.positions import replay_games
from sparring.methods.selfplay.referee import GameReferee
from tests.support.agents import random_params
from tests.support.go import as_boards, random_games
from tests.support.loop import tiny_go

GO = Go(5, 7.5)
RECIPE = tiny_go("search.simulations=12", "model.liberties=true", "search.precision=float32")


@pytest.fixture
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture(scope="module")
def params():
    return random_params(GameModel(RECIPE, jnp.float32).init, scale=0.2)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_searched_move_scatters_whole_rows_alone(platform, params, on_a_gpu):
    player = network_player(RECIPE, RECIPE.search, 1.0)
    rows = GO.start(4), np.zeros(4, "i1"), np.zeros(4, "i4"), np.zeros((4, 2), "u4")
    traced = batched_play._move.trace(local_mesh(), GO, 4, player, params, *rows)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    scatters = re.findall(r"#stablehlo\.scatter<([^>]*)>", text)
    assert scatters
    assert all("update_window_dims" in scatter for scatter in scatters)


@pytest.mark.slow
def test_an_accelerators_search_finds_what_a_cpus_does(params, monkeypatch):
    boards = as_boards(ply for game in random_games(5, 48, seed=5)[:3] for ply, _ in game)

    def search():
        jax.clear_caches()
        player = network_player(RECIPE, RECIPE.search, 1.0, portable=True)
        traced = jax.jit(player).trace(params, boards, jax.random.key(0))
        return traced.lower().compile()(params, boards, jax.random.key(0)), str(traced.jaxpr)

    (on_a_cpu, program), taken = search(), lambda *given, cpu, default: default(*given)
    monkeypatch.setattr(jax.lax, "platform_dependent", taken)
    elsewhere, other = search()
    jax.clear_caches()
    assert "scatter-max" in program
    assert "scatter-max" not in other
    np.testing.assert_array_equal(on_a_cpu.actions, elsewhere.actions)
    np.testing.assert_allclose(on_a_cpu.weights, elsewhere.weights, atol=1e-3)


def test_gradients_cross_between_chips_in_float32(params, on_a_gpu):
    batch = replay_games(Games.of([GO.record([(1, 0), (-1, 1)]).counted(1)]), GO)
    mesh, model = jax.sharding.AbstractMesh((2,), (DATA,)), GameModel(RECIPE, jnp.bfloat16)
    traced = training._gradients.trace(mesh, model, (1, 1), 1, params, batch, jax.random.key(0))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    summed = re.findall(r"stablehlo\.all_reduce.*?\^bb0\(%\w+: tensor<(\w+)>", text, re.S)
    assert "bf16" in text
    assert len(summed) >= len(jax.tree.leaves(params))
    assert set(summed) == {"f32"}


@pytest.mark.parametrize(("spare", "least", "most"), [(0, 0.7, 0.9), (32, 0.94, 1)])
def test_spare_boards_keep_the_batch_full_to_the_end(spare, least, most, on_a_gpu):
    lengths, searched = np.random.default_rng(0).normal(54, 8, 96).astype(int), []

    def mover(params, boards, seed, orders, scripted, draws, group):
        searched.append(((orders & batched_play.WAIT) == 0).sum())
        assert group == 32
        zeros, over = np.zeros(len(orders), int), draws[:, 1] + 1 == lengths[draws[:, 0]]
        return boards, Moved(zeros, zeros, zeros, zeros, over, zeros)

    mover.mesh, games = SimpleNamespace(size=1), [GameSoFar(number, []) for number in range(96)]
    lanes = Lanes(local_mesh(), GO, 32, iter(games), spare)
    while lanes.live:
        lanes.take_turn(mover, None, Seed(0), count(1))
    assert [len(game.moves) for game in games] == lengths.tolist()
    assert least < sum(searched) / (32 * np.ceil(np.divide(searched, 32)).sum()) < most


@pytest.mark.slow
def test_a_match_has_the_same_games_a_batch_at_a_time_and_all_at_once(params, monkeypatch):
    recipe = tiny_go(
        "model.liberties=true", "search.precision=float32", "collect.parallel_games=64"
    )
    player, boards, begin = Contestant("network", params, recipe), [], Lanes.__init__

    def noted(self, mesh, rules, at_least, waiting):
        boards.append(at_least)
        begin(self, mesh, rules, at_least, waiting)

    def match():
        return list(GameReferee(recipe).meet(player, Contestant("random"), 12, 2, Seed(0)))

    monkeypatch.setattr(Lanes, "__init__", noted)
    in_batches = match()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert match() == in_batches
    assert boards == [4, 24]
    assert len({game.fingerprint for pair in in_batches for game in pair}) == 24
