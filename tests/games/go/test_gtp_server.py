"""Our engine's protocol, with a player that takes the first legal point."""

import io

import pytest

from sparring.common.seeds import Seed
from sparring.games.go.gtp.server import GtpServer


def first_legal(table, colour, seed):
    board = table.board
    return next(point for point in range(board.pass_move + 1) if board.is_legal(colour, point))


def talk(*lines, size=9, mover=first_legal):
    out = io.StringIO()
    GtpServer(mover, size, 7.5, "go@3", Seed(0)).serve([f"{line}\n" for line in lines], out)
    assert out.getvalue().endswith("\n\n")
    return [answer.rstrip() for answer in out.getvalue().split("\n\n")[:-1]]


def expect(script, **options):
    """Each line is `command -> answer`."""
    commands, answers = zip(
        *(line.split("->") for line in script.strip().splitlines()), strict=True
    )
    assert talk(*commands, **options) == [answer.strip() for answer in answers]


def test_framing():
    lines = [
        "",
        "# comment",
        " \t",
        "7 name # why\r",
        "12\tprotocol_\x01version",
        "3 nonsense",
        "4",
    ]
    assert talk(*lines, "quit", "name") == [
        *("=7 Sparring", "=12 2", "?3 unknown command", "?4 unknown command", "=")
    ]


def test_the_required_commands_are_listed_and_known():
    listed = talk("list_commands")[0][2:].split("\n")
    required = "protocol_version name version known_command list_commands quit boardsize"
    assert set(listed) >= {*required.split(), "clear_board", "komi", "play", "genmove"}
    assert set(talk(*(f"known_command {name}" for name in listed))) == {"= true"}
    assert talk("known_command serve") == ["= false"]


def test_a_game_in_any_order_of_colours():
    expect("""
        boardsize 19 -> ? unacceptable size
        boardsize 9 -> =
        komi 0.5 -> =
        time_settings 300 30 1 -> =
        time_left b 20 0 -> =
        undo -> ? cannot undo
        final_score -> = W+0.5
        play White b9 -> =
        play W A8 -> =
        play b A9 -> ? illegal move
        play b B9 -> ? illegal move
        play b T19 -> ? illegal move
        final_score -> = W+81.5
        reg_genmove b -> = C9
        genmove b -> = C9
        genmove B -> = D9
        final_status_list alive -> = B9 C9 D9 A8
        final_status_list dead -> =
        undo -> =
        play w PASS -> =
        play b pass -> =
        genmove w -> = A9
        clear_board -> =
        komi 0 -> =
        final_score -> = 0
    """)


@pytest.mark.parametrize(
    "line",
    [
        *("play", "play b", "play red A1", "play b I1", "play b A1 A2", "genmove", "komi nan"),
        *("komi x", "boardsize -9", "boardsize " + "9" * 5000, "time_settings 1", "loadsgf a b"),
    ],
    ids=lambda line: line[:20],
)
def test_a_malformed_command_is_refused_and_the_engine_goes_on(line):
    assert talk(line, "name") == ["? syntax error", "= Sparring"]


def test_handicaps():
    expect("""
        fixed_handicap 10 -> ? invalid number of stones
        fixed_handicap 2 -> = C3 G7
        undo -> ? cannot undo
        place_free_handicap 2 -> ? board not empty
        clear_board -> =
        place_free_handicap 11 -> = C3 G7 C7 G3 C5 G5 E3 E7 E5 A9 B9
        clear_board -> =
        set_free_handicap A1 A1 -> ? bad vertex list
        set_free_handicap A1 pass -> ? bad vertex list
        set_free_handicap A9 b9 -> =
        genmove w -> = C9
    """)
    expect("place_free_handicap 4 -> = C3 D3", size=5, mover=lambda *_: 25)


def test_loadsgf_and_showboard(tmp_path):
    path = tmp_path / "game.sgf"
    path.write_text("(;SZ[5]KM[2]AB[aa];W[ba];B[ee];W[ab])")
    expect(
        f"""
        loadsgf {path} 3 -> = white
        final_status_list alive -> = A5 B5 E1
        loadsgf {path} -> = black
        final_score -> = W+4
        undo -> =
        final_status_list alive -> = A5 B5 E1
        loadsgf {tmp_path} -> ? cannot load file
        """,
        size=5,
    )
    assert talk(f"loadsgf {path}") == ["? cannot load file"]
    assert talk(f"loadsgf {path} 2", "showboard", size=5)[1].splitlines()[1:3] == [
        "   A B C D E",
        " 5 X O . . . 5",
    ]
