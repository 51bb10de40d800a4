"""Search, the fixed opponents, and matches between them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sparring.arena.referees import Contestant
from sparring.data.sgf.games import parse_game
from sparring.envs.go import rules
from sparring.methods.selfplay.method import SelfPlay
from sparring.methods.selfplay.network import ILLEGAL, Model
from sparring.methods.selfplay.players import network_player, tree_search
from sparring.methods.selfplay.referee import GoReferee
from sparring.methods.selfplay.settings import Search
from sparring.seeds import Seed
from tests.support.go import diagram, random_games
from tests.support.loop import tiny_go

RECIPE = tiny_go()
KEY = jax.random.key(0)
BLACK_LEADS = "..XO. ..XO. ..XO. ..XO. ..XO."


@pytest.fixture(scope="module")
def params():
    return jax.jit(SelfPlay(RECIPE).initial_state)(KEY).params


@pytest.fixture(scope="module")
def referee():
    return GoReferee(RECIPE)


def stacked(*boards):
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *boards)


class CountsStones:
    """Stands in for a network, with an opinion that anyone can check."""

    def assess(self, _, boards):
        lead = boards.stones.sum(axis=1) * boards.to_play / 8
        return jnp.where(rules.legal(boards), 0.0, ILLEGAL), jnp.tanh(lead)


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
def test_search_takes_the_stones_and_spends_every_simulation(kind):
    # Without the sign flip, the capture would look like the worst move.
    rows = "OOOX. XX.X. ..... ..... ....."
    boards = stacked(diagram(rows), diagram(rows.translate(str.maketrans("XO", "OX")), to_play=-1))
    search = Search(kind=kind, simulations=104, considered=26)
    found = jax.jit(partial(tree_search, CountsStones(), search, 0.0, False))(None, boards, KEY)
    visits = np.asarray(found.search_tree.summary().visit_counts)
    assert found.action.tolist() == [7, 7]
    assert visits.sum(axis=1).tolist() == [104, 104]
    assert not visits[~np.asarray(rules.legal(boards))].any()


@pytest.mark.parametrize("kind", ["gumbel", "puct", "lookahead", "raw"])
def test_after_a_pass_the_leader_passes_and_the_other_plays_on(kind, params):
    boards = stacked(
        diagram(BLACK_LEADS, to_play=1, last=25),
        diagram(BLACK_LEADS, to_play=-1, last=25),
        diagram(BLACK_LEADS, to_play=1, last=25, komi=7.5),
        diagram(BLACK_LEADS, to_play=-1, last=25, komi=7.5),
    )
    player = network_player(RECIPE, Search(kind=kind, simulations=4), temperature=0)
    assert (jax.jit(player)(params, boards, KEY).actions == 25).tolist() == [1, 0, 0, 1]


def test_the_fast_playing_network_is_the_trained_one(params):
    random = np.random.default_rng(0)
    noisy = jax.tree.map(lambda p: p + 0.2 * random.standard_normal(p.shape, np.float32), params)
    plies = random_games(5, 48, seed=5)[0]
    boards = rules.Boards(*(np.stack([p[name] for p, _ in plies]) for name in rules.Boards._fields))
    trained = jax.jit(Model(RECIPE, jnp.float32, training=True).apply)(noisy, boards)
    playing = jax.jit(Model(RECIPE, jnp.bfloat16).apply)(noisy, boards)
    for exact, fast in zip(trained, playing, strict=True):
        assert 0 < np.abs(exact - fast).max() < 0.03 * np.abs(exact).max()


@pytest.mark.parametrize("name", ["greedy", "smart-greedy"])
def test_greedy_players_beat_random(name, referee):
    games = referee.play(Contestant(name), Contestant("random"), 128, Seed(0))
    assert np.mean([game.points for game in games]) >= 0.95


def test_pairs_share_an_opening_and_swap_colours(referee):
    games = referee.play(Contestant("greedy"), Contestant("random"), 4, Seed(1))
    for as_black, as_white in zip(games[::2], games[1::2], strict=True):
        assert "PB[greedy]" in as_black.record
        assert "PW[greedy]" in as_white.record
        parsed = [parse_game(game.record) for game in (as_black, as_white)]
        assert parsed[0].records[0].moves[:2].tolist() == parsed[1].records[0].moves[:2].tolist()
        assert [as_black.points, as_white.points] == [parsed[0].winner == 1, parsed[1].winner == -1]


def test_a_network_against_itself_scores_near_half_in_distinct_games(params, referee):
    player = Contestant("itself", params, RECIPE)
    games = [game for batch in range(10) for game in referee.play(player, player, 4, Seed(batch))]
    assert len({game.fingerprint for game in games}) > 0.9 * len(games)
    assert 0.35 < np.mean([game.points for game in games]) < 0.65
