"""Outside engines: GNU Go, and small ones that misbehave."""

import re
import shlex
import subprocess
import sys
from functools import partial

import pytest
from sgfmill import sgf, sgf_moves

from sparring.arena.referees import Contestant
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.go.gtp.client import Engine, EngineError
from sparring.games.go.sgf.games import parse_game
from sparring.methods.selfplay import referee
from sparring.methods.selfplay.referee import GameReferee
from sparring.recipe.loading import load_recipe
from tests.support import ROOT, program
from tests.support.server import eventually


def fake(behaviour):
    script = ROOT / "tests/support/fake_engine.py"
    return "gtp:" + shlex.join([sys.executable, "-S", str(script), behaviour])


def play(first, second, *overrides, pairs=1):
    recipe = load_recipe("go-small", overrides)
    return GameReferee(recipe).play(Contestant(first), Contestant(second), pairs, Seed(0))


@pytest.fixture
def first_legal(monkeypatch):
    """Our side without a compilation: it takes the first legal point."""

    def move(table, colour, seed):
        return next(point for point in range(26) if table.board.is_legal(colour, point))

    monkeypatch.setattr(referee, "build_mover", lambda recipe, contestant: move)


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ("crash", r"(?s)ended with status 1 before it answered 'genmove w'.*out of memory"),
        ("garbage", "'Segmentation fault.*not GTP"),
        ("flood", "not GTP"),
        ("refuse", "refused 'genmove w': 'not today'"),
        ("illegal", r"illegal move [A-E]\d \(the point is occupied\) as move 6"),
        ("off-board", "'Z99', which is no move on a 5×5 board"),
    ],
)
def test_a_failing_engine_is_reported_and_no_game_is_scored(first_legal, behaviour, message):
    with pytest.raises(EngineError, match=message) as caught:
        play("ours", fake(behaviour))
    assert caught.value.exit_code == 1


def test_a_hung_engine_times_out_and_is_ended_with_its_children(first_legal):
    with pytest.raises(EngineError, match="did not answer 'genmove w' within 2 s") as caught:
        play("ours", fake("hang"), "evaluate.engine_seconds=2")
    pids = ",".join(re.search(r"pids (\d+) (\d+)", str(caught.value)).groups())
    ask = partial(subprocess.run, [program("ps"), "-o", "stat=", "-p", pids], capture_output=True)
    eventually(lambda: all(state.startswith(b"Z") for state in ask().stdout.split()))


def test_a_resignation_is_the_engines_loss_in_either_seat(first_legal):
    games = play("ours", fake("resign"))
    assert [(game.points, re.search(r"RE\[(.*?)\]", game.record)[1]) for game in games] == [
        (1, "B+R"),
        (1, "W+R"),
    ]
    assert [game.points for game in play(fake("resign"), "ours")] == [0, 0]


def test_a_long_log_does_not_block_and_an_even_count_is_a_draw(first_legal):
    games = play(fake("chatty"), fake("chatty"), "env.komi=0")
    assert [game.points for game in games] == [0.5, 0.5]
    assert len(play("ours", fake("chatty"))) == 2


def test_an_engine_that_names_another_winner_is_quoted(first_legal, capsys):
    games = play("ours", fake("miscount"))
    assert ["counts W+99.5, not B+" in game.record for game in games] == [True, False]
    assert "disputes the winner of 1 of 2 games" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [("gtp:", "needs a command"), ("gtp:no-such-engine -x", "no program"), ("gtp:'a", "quotation")],
)
def test_a_command_that_cannot_run_is_bad_input(name, message):
    with pytest.raises(InputError, match=message):
        Engine(name, 1)


def test_no_shell_runs_the_command(tmp_path):
    with Engine(f"{fake('pass')} ; touch {tmp_path}/ran > {tmp_path}/out", 20) as engine:
        assert engine.ask("genmove b") == "pass"
    assert not list(tmp_path.iterdir())


def test_whole_games_against_gnu_go_replay_to_their_scores():
    gnugo = f"gtp:{program('gnugo')} --mode gtp --level 1 --chinese-rules --capture-all-dead"
    games = play("greedy", gnugo, pairs=3)
    for number, game in enumerate(games):
        theirs = sgf.Sgf_game.from_bytes(game.record.encode())
        board, moves = sgf_moves.get_setup_and_moves(theirs)
        for colour, point in moves:
            if point:
                board.play(*point, colour)
        ours = "bw"[number % 2]
        assert theirs.get_player_name(ours) == "greedy"
        assert game.points == (theirs.get_winner() == ours)
        if not theirs.root.get("RE").endswith("R"):
            assert parse_game(game.record).records[0].margin == board.area_score() - 7.5
    openings = [tuple(parse_game(game.record).records[0].moves[:2]) for game in games]
    assert openings[::2] == openings[1::2]
    assert len(set(openings)) > 1
