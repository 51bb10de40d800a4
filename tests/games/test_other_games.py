"""The `Game` socket: pgx's games, the template's Kalah, and games that break the contract."""

import io
import json
import sys
from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import onnxruntime
import pytest

import sparring
from sparring.acting.puct import recurrent_fn
from sparring.acting.search import ILLEGAL
from sparring.arena.referees import Contestant
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.conformance import check_game
from sparring.games.pgx import GAMES
from sparring.games.vectorized import vectorized
from sparring.loop.agents import load_reference
from sparring.loop.exports import export_files
from sparring.methods.selfplay.method import SelfPlay
from sparring.methods.selfplay.players import expand, tree_search
from sparring.methods.selfplay.referee import GameReferee
from sparring.methods.selfplay.settings import Search
from sparring.recipe.loading import load_recipe
from sparring.reporting.page.render import render_report
from sparring.templates.game.kalah import Kalah
from sparring.tools.projects import write_project
from tests.support.loop import run_generations

pytestmark = pytest.mark.slow

KALAH = vectorized("kalah", Kalah, "{}")
HEX_COLUMN = " ".join(f"a{row} c{row}" for row in range(1, 11)) + " a11"


def sown(moves):
    """Kalah seed by seed: who made each move, and South's lead once the game is over."""
    pits, player, movers = [4] * 6 + [0] + [4] * 6 + [0], 0, []
    for move in moves:
        assert any(pits[:6]), "a move after the end"
        assert any(pits[7:13]), "a move after the end"
        movers.append(player)
        at, store = 7 * player + move, 7 * player + 6
        hand, pits[at] = pits[at], 0
        assert hand
        while hand:
            at = (at + 1) % 14
            if at != (store + 7) % 14:
                pits[at], hand = pits[at] + 1, hand - 1
        if store - 6 <= at < store and pits[at] == 1 and pits[12 - at]:
            pits[store] += 1 + pits[12 - at]
            pits[at] = pits[12 - at] = 0
        player ^= at != store
    over = not (any(pits[:6]) and any(pits[7:13]))
    return movers, sum(pits[:7]) - sum(pits[7:]) if over else None


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project") / "kalah"
    write_project(folder, "game")
    return run_generations(load_recipe(str(folder / "recipe.yaml"), smoke=True), folder / "store")


@pytest.fixture(scope="module")
def trained(line):
    return load_reference(line.store, f"{line.name}@1")


def test_matches_give_each_side_its_own_turns_and_the_true_result(trained):
    games = GameReferee(trained.recipe).play(
        Contestant("greedy"), Contestant("random"), 64, Seed(0)
    )
    records, repeated = [json.loads(game.record) for game in games], 0
    for number, (game, record) in enumerate(zip(games, records, strict=True)):
        movers, lead = sown(record["moves"])
        assert record["first"] == ("greedy", "random")[number % 2]
        assert record["moves"][:4] == records[number ^ 1]["moves"][:4]
        assert game.points == (1 + np.sign(lead) * (-1) ** number) / 2
        repeated += (np.diff(movers) == 0).sum()
    assert repeated > len(games)
    assert np.mean([game.points for game in games]) > 0.8


class Opinionated:
    game = KALAH

    def assess(self, _, boards):
        table = np.random.default_rng(0).standard_normal((14, 7), np.float32)
        seen = boards.states.seeds.reshape(-1, 14) @ table
        return jnp.where(KALAH.legal(boards), jnp.sin(seen[:, :6]), ILLEGAL), jnp.sin(seen[:, 6])


def test_search_is_mctxs_where_turns_do_not_alternate():
    boards, random, model, key = (
        KALAH.start(64),
        np.random.default_rng(0),
        Opinionated(),
        Seed(0).key(),
    )
    for _ in range(6):
        boards = KALAH.play(boards, (KALAH.legal(boards) * (1 + random.random((64, 6)))).argmax(1))

    @jax.jit
    def both(boards):
        logits, value = model.assess(None, boards)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=boards)
        step = partial(recurrent_fn, partial(expand, model, None))
        theirs = mctx.gumbel_muzero_policy(
            None, key, root, step, 24, ~KALAH.legal(boards), max_num_considered_actions=4
        )
        search = Search(simulations=24, considered=4)
        return tree_search(model, search, 1.0, True, None, boards, key), theirs

    ours, theirs = both(boards)
    assert (np.abs(ours.weights - theirs.action_weights).max(axis=1) < 1e-3).mean() > 0.95


def test_the_served_policy_plays_legally_and_refuses_impossible_games(line):
    policy, moves = sparring.load_policy(f"{line.name}@1", store=line.store.uri), []

    def answer(so_far):
        return int(policy({"moves": np.array([so_far + [-1] * (200 - len(so_far))])})[0])

    while sown(moves)[1] is None:
        moves.append(answer(moves))
    assert [answer(moves), answer([2, 2]), answer([6]), answer([-1, 0])] == [-1] * 4


def test_the_onnx_export_takes_the_games_observation(line):
    files, facts = export_files(line, 1, "onnx")
    assert facts["observation"] == {"moves": {"shape": [200], "dtype": "int32"}}
    given = {
        "observation/planes": np.asarray(Kalah().observe(Kalah().start()), np.float32)[None],
        "observation/legal": np.arange(6)[None] == 4,
    }
    assert onnxruntime.InferenceSession(files["policy.onnx"]).run(["action"], given) == [[4]]


def test_the_report_shows_a_game_from_the_start(line):
    page = render_report(line)
    assert "Move 1 of" in page
    assert "South to move" in page


def test_a_person_plays_twice_in_a_row_and_takes_a_move_back(trained, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"3\n3\n1\nu\nr\n")))
    outcome = SelfPlay(trained.recipe).play(trained.params, Seed(0), {"colour": "south"})
    assert (outcome["result"], json.loads(outcome["jsonl"])["moves"]) == ("0-1", [2])
    assert "South can play: 1 2 4 5 6." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"play": lambda _, state, action, key: state}, "a game with chance"),
        ({"observe": lambda _, state, player: state}, "hidden information"),
        (
            {"outcome": lambda _, state: 1 if state.player else -1},
            r"\(\) raised .*jnp.where",
        ),
        ({"play": lambda _, state, action: state.seeds}, r"play\(\) gives the shapes"),
        ({"legal": lambda _, state: state.seeds[0]}, "one truth value for each action"),
        ({"observe": lambda _, state: state.seeds}, r"\[rows, columns, planes\]"),
        ({"actions_per_point": 1}, "only 6 actions"),
        ({"symmetries": lambda _: [(np.arange(14), np.zeros(6))]}, "each of the 6 actions"),
        ({"symmetries": lambda _: [(np.arange(14), np.arange(6)[::-1])]}, "symmetry 0 fails"),
        ({"to_play": lambda _, state: -state.player}, "0 or 1, not -1"),
        ({"name": lambda *_: "pit"}, "the same name"),
        ({"outcome": lambda _, state: state.seeds[0].sum()}, "1, 0 or -1"),
        ({"max_moves": 5}, "none of 64 random games was won"),
    ],
)
def test_a_broken_game_is_told_its_fault(members, said):
    with pytest.raises(InputError, match=said):
        check_game("mine:Broken", type("Broken", (Kalah,), members)())


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("env.name=backgammon", "backgammon has chance"),
        ("env.name=kuhn_poker", "kuhn_poker has hidden information"),
        ("env.name=draughts", "no such game. Use go, "),
        ("env.komi=3", "komi"),
        ("evaluate.opponents=[gtp:gnugo]", "othello has no player 'gtp:gnugo'"),
        ("data.sources=games.sgf", "this is for Go"),
        ("search.score_weight=0.3", "this is for Go"),
        ("search.prune=true", "this is for Go"),
    ],
)
def test_what_a_game_cannot_do_is_refused_by_name(override, said):
    with pytest.raises(InputError, match=said):
        load_recipe("othello", [override])


def test_a_go_recipe_leaves_its_board_behind_for_another_game():
    assert load_recipe("go-small", ["env.name=connect-four"]).env.name == "connect_four"


@pytest.mark.parametrize("name", ["tic_tac_toe", "connect_four", "othello", "hex"])
def test_pgx_games_conform_under_their_symmetries(name):
    assert GAMES[name]().symmetries()
    check_game(name, GAMES[name]())


@pytest.mark.parametrize(
    ("name", "typed", "rows", "winner"),
    [
        ("connect_four", "a e a e a e b e", [" 2 X . . . O . .", " 1 X X . . O . ."], -1),
        ("tic_tac_toe", "a1 a3 b1 b3 c1", [" 2 . . .", " 1 X X X"], 1),
        ("hex", HEX_COLUMN, ["X joins top and bottom, and O joins left and right."], 1),
        ("gardner_chess", "b1c3 d4c3 d2c3", [" 4 p p p . p", " 3 . . P . .", " 1 R . B Q K"], None),
    ],
)
def test_moves_are_typed_and_drawn_as_people_know_them(name, typed, rows, winner):
    table = vectorized(name, GAMES[name], "{}").table()
    for text in typed.split():
        table.play(table.to_play, table.parse(text))
    assert set(rows) <= set(table.diagram().splitlines())
    assert (table.counted().winner if table.is_over else None) == winner
