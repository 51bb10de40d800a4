"""`sparring match`, `gtp` and `play`, as users run them."""

import io
import shlex
import sys

import pytest

from sparring.arena.referees import Contestant
from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.data.sources import LocalFile
from sparring.games.go.host import Board
from sparring.games.go.sgf.files import read_games
from sparring.games.go.sgf.games import parse_game
from sparring.games.go.table import GoTable
from sparring.games.record import BLACK, WHITE
from sparring.games.terminal import play_game
from sparring.methods.selfplay.host_player import build_mover
from sparring.recipe.loading import load_recipe
from sparring.store.store import Store
from sparring.tools.match import line_up
from tests.support import in_process, in_process_json, sparring, sparring_json


def test_an_odd_match_between_two_networks_saves_the_games_that_it_counts(lines, tmp_path):
    path = tmp_path / "games.sgf"
    found = in_process_json(
        *("match", "tiny", "wide@0", "--games", 7, "--komi", 0, "--save", path, "--store", lines)
    )
    assert (found["a"], found["b"], found["games"]) == ("tiny@0", "wide@0", 7)
    games = list(read_games(LocalFile(path)))
    assert {game.komi for game in games} == {0}
    results = [game.winner * (-1) ** number for number, game in enumerate(games)]
    assert [found[key] for key in ("wins", "draws", "losses")] == list(
        map(results.count, (1, 0, -1))
    )


def test_our_engine_plays_as_an_outside_engine(lines):
    command = [sys.executable, "-m", "sparring", "gtp", "tiny", "--store", lines]
    found = in_process_json("match", "greedy", f"gtp:{shlex.join(command)}", "--games", 4)
    assert found["games"] == 4
    assert found["wins"] >= 3  # an untrained network plays almost at random


def test_an_engine_that_fails_makes_the_match_exit_1():
    engine = f"gtp:{shlex.quote(sys.executable)} -c 'exit(3)'"
    result = sparring("match", "random", engine, "--json", code=1)
    assert result.stdout == ""
    assert "ended with status 3" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_match_that_cannot_be_saved_is_not_played(tmp_path):
    result = in_process("match", "random", "random", "--save", tmp_path / "no/games.sgf", code=2)
    assert "cannot be written" in result.stderr


@pytest.mark.parametrize(
    ("names", "overrides", "message"),
    [
        (["tiny", "seven"], [], "tiny@0 has .*env.size=5 and seven@0 has .*env.size=7"),
        (["random", "tiny"], ["env.size=9"], "trained with env.size=5"),
        (["tiny", "random"], ["model.blocks=2"], "trained with model.blocks=1"),
        (["tiny", "gredy"], [], "no line 'gredy'.*random, greedy"),
        (["tiny@9", "random"], [], "no generation 9"),
    ],
)
def test_players_that_cannot_meet(lines, names, overrides, message):
    with pytest.raises(InputError, match=message):
        line_up(Store.open(lines), names, overrides, "go-small")


def test_the_board_is_the_checkpoints_in_either_seat(lines):
    recipe, _ = line_up(Store.open(lines), ["random", "seven"], [], "go-small")
    assert recipe.env.size == 7


def test_the_compiled_player_sees_ko_passes_and_komi():
    greedy = build_mover(load_recipe("go-small"), Contestant("greedy"))
    table = parse_game("(;SZ[5]AB[ba][ab][bc]AW[ca][bb][db][cc];B[cb])").table()
    assert 6 not in {greedy(table, WHITE, Seed(seed)) for seed in range(10)}
    table.board.ko = None
    assert greedy(table, WHITE, Seed(0)) == 6
    for komi, ends_it in ((0.5, True), (1e30, False)):
        table = parse_game("(;SZ[5];B[cc];W[])").table()
        table.komi = komi
        assert (greedy(table, BLACK, Seed(0)) == 25) == ends_it


def test_play_takes_moves_from_a_pipe(lines):
    arguments = ("play", "tiny", "search.simulations=0", "--colour", "white", "--store", lines)
    found = sparring_json(*arguments, input="nonsense\nr\n")
    assert (found["colour"], found["result"], found["moves"]) == ("white", "B+R", 1)


@pytest.mark.parametrize(
    ("typed", "result", "points", "said"),
    [
        ("0 1\nb5\n9 9\n\nC3\np\n", "B+17.5", [1, 25, 12, 25, 25], "occupied"),
        ("u\na1\nu\ne1\ne\n", "?", [24, 25], "no move to take back"),
        ("p\n", "W+7.5", [25, 25], "them wins: W+7.5"),
        ("", "?", [], "Unfinished"),
    ],
)
def test_a_person_is_asked_again_until_a_move_is_legal(
    monkeypatch, capsys, typed, result, points, said
):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
    table = GoTable(Board(5), 7.5)
    outcome = play_game(table, lambda *_: 25, "them", "black", Seed(0))
    assert (outcome["result"], [point for _, point in table.moves]) == (result, points)
    output = capsys.readouterr()
    assert said in output.err
    assert output.out == ""
