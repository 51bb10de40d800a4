"""Search, the fixed opponents, and matches between them."""

from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from sparring.acting.puct import recurrent_fn
from sparring.acting.search import ILLEGAL
from sparring.arena.referees import Contestant
from sparring.common.seeds import Seed
from sparring.games.go import rules
from sparring.games.go.game import Go
from sparring.games.go.sgf.games import parse_game
from sparring.learner.devices import local_mesh
from sparring.methods.selfplay import batched_play
from sparring.methods.selfplay.method import SelfPlay
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.players import (
    Choice,
    FixedPlayer,
    expand,
    network_player,
    tree_search,
)
from sparring.methods.selfplay.referee import GameReferee
from sparring.methods.selfplay.settings import Search
from sparring.networks.cpu import fast_conv, groups
from tests.support.go import as_boards, diagram, random_games
from tests.support.loop import tiny_go

pytestmark = pytest.mark.slow

RECIPE = tiny_go()
GO = Go(5, 0)
KEY = jax.random.key(0)
BLACK_LEADS = "..XO. ..XO. ..XO. ..XO. ..XO."


@pytest.fixture(scope="module")
def params():
    return jax.jit(SelfPlay(RECIPE).initial_state)(KEY).params


@pytest.fixture(scope="module")
def referee():
    return GameReferee(RECIPE)


def stacked(*boards):
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *boards)


class CountsStones:
    """Stands in for a network, with an opinion that anyone can check."""

    game = GO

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
    visits = np.asarray(found.visits)
    assert found.actions.tolist() == [7, 7]
    assert visits.sum(axis=1).tolist() == [104, 104]
    assert not visits[~np.asarray(rules.legal(boards))].any()


class Opinionated:
    """Sharp, arbitrary opinions of each position, so that trees are deep and nothing ties."""

    game = GO

    def assess(self, _, boards):
        table = np.random.default_rng(0).standard_normal((27, 27), np.float32)
        seen = jnp.column_stack([boards.stones, boards.to_play, boards.moves / 7]) @ table
        logits = jnp.where(rules.legal(boards), 3 * jnp.sin(seen[:, :26]), ILLEGAL)
        return logits, jnp.sin(seen[:, 26])


@pytest.mark.parametrize(("simulations", "considered"), [(1, 16), (32, 16), (70, 3), (40, 26)])
def test_gumbel_search_is_mctxs(simulations, considered):
    plies = [ply for game in random_games(5, 48, seed=5)[:5] for ply, _ in game]
    boards = as_boards(plies)
    model, search = Opinionated(), Search(simulations=simulations, considered=considered)

    @jax.jit
    def both(boards):
        logits, value = model.assess(None, boards)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=boards)
        step, illegal = partial(recurrent_fn, partial(expand, model, None)), ~rules.legal(boards)
        theirs = mctx.gumbel_muzero_policy(
            None, KEY, root, step, simulations, illegal, max_num_considered_actions=considered
        )
        return tree_search(model, search, 1.0, True, None, boards, KEY), theirs

    ours, theirs = jax.device_get(both(boards))
    same = (ours.visits == theirs.search_tree.children_visits[:, 0]).all(axis=1)
    same &= ours.actions == theirs.action
    same &= np.abs(ours.weights - theirs.action_weights).max(axis=1) < 1e-3
    assert len(same) > 150
    assert same.mean() > 0.98  # Rounding may part the two where choices are all but equal.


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


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.03)])
def test_the_fast_networks_are_the_plain_one(params, dtype, tolerance):
    random = np.random.default_rng(0)
    noisy = jax.tree.map(lambda p: p + 0.2 * random.standard_normal(p.shape, np.float32), params)
    plies = random_games(5, 48, seed=5)[0]
    boards = as_boards(position for position, _ in plies)
    plain = jax.jit(GameModel(RECIPE, jnp.float32, portable=True).apply)(noisy, boards)
    for exact, fast in zip(
        plain, jax.jit(GameModel(RECIPE, dtype).apply)(noisy, boards), strict=True
    ):
        assert 0 < np.abs(exact - fast).max() < tolerance * np.abs(exact).max()


@pytest.mark.parametrize("size", [5, 6, fast_conv.LARGEST_BOARD])
def test_toom_cook_and_its_gradients_are_those_of_a_convolution(size):
    random = np.random.default_rng(size)
    shapes = (size, size, 2, 3), (3, 3, 3, 4), (size, size, 2, 4)
    x, kernel, cotangent = (random.standard_normal(shape, np.float32) for shape in shapes)

    def plain(x, kernel):
        layout = ("HWNC", "HWIO", "HWNC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout)

    def fast(x, kernel):
        return fast_conv.convolve(x, fast_conv.sample_kernel(kernel, size))

    @partial(jax.jit, static_argnums=0)
    def with_gradients(convolve):
        y, pull_back = jax.vjp(convolve, x, kernel)
        return y, *pull_back(cotangent)

    for exact, found in zip(with_gradients(plain), with_gradients(fast), strict=True):
        assert np.abs(exact - found).max() < 2e-4 * np.abs(exact).max()


def test_toom_cooks_bits_do_not_depend_on_how_the_blas_rounds(monkeypatch):
    def matrices():
        sizes = range(3, fast_conv.LARGEST_BOARD + 1)
        return [m.tobytes() for size in sizes for m in fast_conv._matrices.__wrapped__(size)]

    usual = matrices()
    monkeypatch.setattr(np.linalg, "inv", np.linalg.pinv)
    assert matrices() == usual


def test_only_live_boards_past_their_opening_are_searched():
    asked = []

    def player(_, boards, key):
        jax.debug.callback(lambda komi: asked.append(komi.tolist()), boards.komi)
        actions = boards.komi.astype(jnp.int32) % 25
        return Choice(actions, jax.nn.one_hot(actions, 26), boards.komi)

    # A board's komi is its number. A third of the games are over, and a third are opening.
    number = np.arange(60)
    boards = rules.empty(60, 5, 0)._replace(
        komi=number.astype(np.float32), passes=(2 * (number % 3 == 0)).astype(np.int8)
    )
    orders = (batched_play.OPEN * (number % 3 == 1)).astype(np.int8)
    after, moved = batched_play.Mover(jax.tree_util.Partial(player), local_mesh(), GO)(
        None, boards, Seed(0), orders
    )
    jax.effects_barrier()
    assert [len(group) for group in asked] == [groups.GROUP] * 2
    assert set(np.ravel(asked)) == set(number[2::3])
    assert moved.actions[2::3].tolist() == (number[2::3] % 25).tolist()
    assert np.abs(after.stones).sum(axis=1).tolist() == [0, 1, 1] * 20


def test_a_board_that_waits_is_left_as_it_is():
    orders = np.array(
        [batched_play.WAIT, 0, batched_play.WAIT | batched_play.OPEN, batched_play.OPEN], np.int8
    )
    mover = batched_play.Mover(FixedPlayer(GO, "opening"), local_mesh(), GO)
    after, _ = mover(None, rules.empty(4, 5, 0), Seed(0), orders)
    assert after.moves.tolist() == np.abs(after.stones).sum(axis=1).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("live", "searched"), [((64, 64), (64, 64)), ((63, 40), (32, 32)), ((50, 5), (16, 5))]
)
def test_devices_search_equally_many_full_groups_of_their_youngest_games(live, searched):
    random = np.random.default_rng(0)
    moves = np.stack([random.permutation(64) for _ in live])
    idle = np.stack([random.permutation(64) >= count for count in live])
    before = (idle * random.choice([batched_play.OPEN, batched_play.WAIT], idle.shape)).astype(
        np.int8
    )
    orders = batched_play.in_full_groups(before.ravel(), moves.ravel(), 2, 16).reshape(2, 64)
    assert (orders[idle] == before[idle]).all()
    for own, told, unwanted, count in zip(moves, orders, idle, searched, strict=True):
        assert sorted(own[told == 0]) == sorted(own[~unwanted])[:count]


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
