"""From stored games to targets, batches and losses."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sgfmill.boards import Board

from sparring.common.seeds import Seed
from sparring.experience.chunks import ChunkWriter
from sparring.games.chunks import GameChunk, Games
from sparring.games.go.game import Go
from sparring.games.go.sgf.games import parse_game
from sparring.learner.trainer import Step
from sparring.loop.run import provenance
from sparring.methods.base import Experience
from sparring.methods.selfplay.method import SelfPlay
from sparring.methods.selfplay.positions import replay_games
from sparring.methods.selfplay.replay import Replay
from sparring.methods.selfplay.selfplay import SelfPlayer
from sparring.methods.selfplay.training import turn, value_targets
from sparring.networks.cpu.groups import GROUP
from sparring.store.store import Store
from tests.support.loop import tiny_go

pytestmark = pytest.mark.slow

GO = Go(5, 7.5)


def played_record(size, komi, moves, margin):
    return (
        Go(size, komi).record([((-1) ** n, move) for n, move in enumerate(moves)]).counted(margin)
    )


def positions_of(sgf):
    return replay_games(Games.of(parse_game(sgf).records), GO)


def stored(store, name, games):
    out = store.attempt(f"line/datasets/{name}")
    writer = ChunkWriter(GameChunk, out)
    for game in games:
        writer.add(game)
    writer.close()
    return out.commit(provenance(tiny_go(), "run"), "ingest", None, [], {})


def game(komi, margin):
    """Its komi says which group a drawn position came from."""
    return played_record(5, komi, [12, 6, 18, 8], margin)


@pytest.mark.parametrize(
    ("sgf", "targets"),
    [
        ("(;SZ[5]RE[B+R];B[cc];W[];B[bb])", [1, -1, 1]),
        ("(;SZ[5]RE[B+R];W[cc];B[];W[bb])", [-1, 1, -1]),
        ("(;SZ[5]RE[W+2];B[cc];B[dd];W[bb])", [-1, -1, 1]),
        ("(;SZ[5]RE[0];B[cc];W[];B[bb])", [0, 0, 0]),
        ("(;SZ[5]RE[?];B[cc];W[bb])", [np.nan, np.nan]),
        # The board says that Black owns everything; the record's word stands.
        ("(;SZ[5]KM[0]RE[W+R];B[cc];W[];B[];W[])", [-1, 1, -1, 1]),
    ],
)
def test_the_value_target_is_the_movers_result(sgf, targets):
    np.testing.assert_array_equal(value_targets(positions_of(sgf), GO), targets)


def test_the_area_reward_shapes_the_target_where_the_game_was_counted():
    counted, resigned = (positions_of(f"(;SZ[5]RE[W+{by}];B[cc];W[bb])") for by in ("5", "R"))
    np.testing.assert_allclose(value_targets(counted, Go(5, 0, "area")), [-0.6, 0.6])
    np.testing.assert_allclose(value_targets(resigned, Go(5, 0, "area")), [-1, 1])


def test_the_network_is_told_the_komi_from_the_movers_side():
    seen = GO.planes(positions_of("(;SZ[5]KM[5];B[cc];W[bb])").boards)
    np.testing.assert_allclose(seen[0, 0, :, 7], [-0.5, 0.5])


def test_targets_turn_with_the_board():
    positions = positions_of("(;SZ[5]RE[B+R];B[ab];W[bd];B[ad])")
    batch = jax.tree.map(lambda leaf: np.repeat(leaf[2:], 8, axis=0), positions)
    turned = jax.jit(turn, static_argnums=2)(batch, np.arange(8), GO)
    assert len(set(turned.move.tolist())) == 8
    assert (turned.search.argmax(axis=1) == turned.move).all()
    for stones, move, owner in zip(
        turned.boards.stones, turned.move, turned.ownership, strict=True
    ):
        white = divmod(int(np.argmin(stones)), 5)
        assert np.abs(np.subtract(divmod(int(move), 5), white)).sum() == 1
        assert (owner[move], owner[np.argmin(stones)]) == (1, -1)


def test_self_play_stores_whole_games_that_sgfmill_scores_alike(tmp_path):
    recipe = tiny_go("collect.full_search=0.5", "collect.quick_simulations=2")
    # More boards than a group, so that some wait; fewer than games, so that some begin again.
    collect = recipe.collect.model_copy(update={"parallel_games": GROUP + 4})
    recipe = recipe.model_copy(update={"collect": collect})
    params = jax.jit(SelfPlay(recipe).initial_state)(jax.random.key(0)).params
    played = list(SelfPlayer(recipe).games(params, 30, Seed(0)))
    store = Store.open(str(tmp_path))
    (chunk,) = GameChunk.listed(store, [stored(store, "own", played)])
    read = chunk.read(store)
    for name in ("moves", "search", "weights"):
        whole = np.concatenate([getattr(record, name) for record in played])
        if name == "search":
            whole[read.weights == 0] = 0
        np.testing.assert_array_equal(getattr(read, name), whole)
    assert read.margin.tolist() == [record.margin for record in played]
    assert len({record.moves.tobytes() for record in played}) == 30
    for record in played:
        board = Board(5)
        for ply, move in enumerate(record.moves.tolist()):
            if move < 25:
                board.play(*divmod(move, 5), "bw"[ply % 2])
        assert record.margin == board.area_score() - 7.5
        assert record.moves[-2:].tolist() == [25, 25] or len(record.moves) == 51
        np.testing.assert_allclose(record.search.sum(axis=1), 1, atol=0.01)
    assert 0.35 < read.weights.mean() < 0.6


def draw(recipe, experience, steps=40):
    replay = Replay(recipe, experience, Seed(0))
    batches = [replay.batch(step, range(recipe.train.batch_size)) for step in range(steps)]
    replay.close()
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


@pytest.fixture(scope="module")
def experience(tmp_path_factory):
    store = Store.open(str(tmp_path_factory.mktemp("store")))
    records = stored(store, "records", [game(1, 5)] * 300 + [game(1, -5)] * 100)
    own = replace(game(2, 5), weights=np.array([0, 0, 1, 1]))
    return Experience(store, [records], [stored(store, "own", [own] * 20)], 1)


def test_records_get_their_share_and_unweighted_moves_none(experience):
    drawn = draw(tiny_go("data.share=0.25", "train.batch_size=64"), experience)
    assert (drawn.boards.komi == 1).mean() == pytest.approx(0.25, abs=0.02)
    assert set(drawn.move[drawn.boards.komi == 2]) == {18, 8}


@pytest.mark.parametrize(("balance", "share"), [("false", 0.875), ("true", 0.5)])
def test_outcome_balanced_sampling(experience, balance, share):
    drawn = draw(tiny_go(f"train.balance_outcomes={balance}", "train.batch_size=64"), experience)
    assert (drawn.winner == 1).mean() == pytest.approx(share, abs=0.04)


def test_a_batch_does_not_keep_to_one_place_in_each_shard(tmp_path):
    store, games = Store.open(str(tmp_path)), [game(1, 5)] * 128 + [game(2, 5)] * 128
    shards = [stored(store, f"shard-{number}", games) for number in range(16)]
    drawn = draw(tiny_go("train.batch_size=16"), Experience(store, [], shards, 1), steps=1)
    assert set(drawn.boards.komi) == {1, 2}


def test_balancing_with_one_outcome_still_draws(experience):
    drawn = draw(tiny_go("train.balance_outcomes=true"), replace(experience, datasets=[]), steps=2)
    assert drawn.winner.tolist() == [1] * 32


def test_a_batch_depends_on_its_step_alone_and_hosts_read_their_own_part(experience):
    recipe = tiny_go("train.batch_size=40")
    whole = jax.tree.map(lambda leaf: leaf[-40:], draw(recipe, experience, steps=30))
    for rows in (range(13), range(13, 40)):
        replay = Replay(recipe, experience, Seed(0))
        part = replay.batch(29, rows)
        replay.close()
        jax.tree.map(lambda a, b, rows=rows: np.testing.assert_array_equal(a, b[rows]), part, whole)


@pytest.mark.parametrize("learner", ["actor-critic", "value", "attention"])
def test_each_learner_learns_who_wins_and_which_move(learner, tmp_path):
    # Black wins after the centre and loses after a corner.
    games = [played_record(5, 0.5, [12, 25], 9), played_record(5, 0.5, [0, 25], -9)]
    taught = np.eye(26)[[12, 25]] if learner == "actor-critic" else np.full((2, 26), 1 / 26)
    games = [replace(record, search=taught) for record in games]
    store = Store.open(str(tmp_path))
    recipe = tiny_go(f"model.learner={learner}", "train.learning_rate=4e-3", "train.batch_size=8")
    method = SelfPlay(recipe)
    trainer = method.trainer(Experience(store, [stored(store, "d", games)], [], 1), Seed(0))
    state, update = jax.jit(method.initial_state)(jax.random.key(0)), jax.jit(trainer.update)
    for step in range(320):
        batch = trainer.batch(step, range(8), None)
        state, _, _ = update(state, None, batch, Step(jax.random.key(step), jnp.int32(step)))
    trainer.close()
    logits, values = jax.jit(trainer._model.assess)(
        state.params, replay_games(Games.of(games), GO).boards
    )
    assert values[1] < -0.8 < 0.8 < values[3]
    assert logits[0, 12] > logits[0, 0] + 1


def test_the_value_target_is_the_lambda_return_of_the_searches_that_follow():
    record = replace(game(0.5, -3), values=np.array([np.nan, 0.75, np.nan, 0.25]))
    positions = replay_games(Games.of([record]), GO, value_lambda=0.5)
    last = 0.5 * 0.25 + 0.5 * -1
    first = 0.5 * 0.75 + 0.5 * last
    np.testing.assert_allclose(value_targets(positions, GO), [first, -first, last, -last], 1e-6)


def test_a_decided_game_is_finished_without_search_unless_it_is_played_out():
    recipe = tiny_go("collect.decided_at=0.5", "collect.play_out=0.3", "collect.opening_moves=0")
    params = jax.jit(SelfPlay(recipe).initial_state)(jax.random.key(0)).params
    # It reads the komi's plane as "White wins", from either side.
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), params)
    params["trunk"]["stem"]["kernel"][1, 1, 7, :2] = 1, -1
    params["hidden"]["kernel"][[0, 1], [0, 1]] = 1
    params["board"]["kernel"][:2, 0] = 3, -3
    params["board"]["bias"][1] = -5
    played = list(SelfPlayer(recipe).games(params, 40, Seed(0)))
    cut = [record for record in played if not record.weights.all()]
    assert 20 < len(cut) < 36
    for record in cut:
        assert record.weights.tolist() == [True] * 3 + [False] * (len(record.moves) - 3)
        assert (record.values[:3] < -0.5).all()
        assert np.isnan(record.values[3:]).all()
        assert record.played_out


def test_the_averaged_weights_follow_those_that_a_plain_line_learns(experience):
    def params_after_each_update(*overrides):
        method = SelfPlay(tiny_go("train.optimizer=muon", *overrides))
        trainer, states = method.trainer(experience, Seed(0)), []
        state, update = jax.jit(method.initial_state)(jax.random.key(0)), jax.jit(trainer.update)
        for step in range(5):
            states.append(np.ravel(state.params["trunk"]["stem"]["kernel"]))
            batch = trainer.batch(step, range(16), None)
            state, _, _ = update(state, None, batch, Step(jax.random.key(step), jnp.int32(step)))
        trainer.close()
        return states

    plain, averaged = params_after_each_update(), params_after_each_update("train.average=4")
    expected = plain[0]
    for live in plain[1:]:
        expected = 0.75 * expected + 0.25 * live
    assert np.abs(plain[-1] - expected).max() > 2e-4
    np.testing.assert_allclose(averaged[-1], expected, atol=2e-5)
