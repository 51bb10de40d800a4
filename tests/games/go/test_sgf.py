"""Reading SGF: real records against independent answers, and the forms that files come in."""

import csv
import gzip
import lzma
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sgfmill import sgf, sgf_moves

from sparring.data.sources import LocalFile
from sparring.games.go.notation import SGF
from sparring.games.go.sgf.files import Skipped, read_games
from sparring.games.go.sgf.games import UnusableError, parse_game, replay
from sparring.games.go.sgf.grammar import decode, scan
from sparring.games.go.sgf.spellings import parse_komi, parse_result
from sparring.games.record import BLACK, WHITE, Record
from tests.support import in_process, in_process_json, shared

MOVES = ";B[ee];W[];B[cc]"
PLAYED = [(BLACK, 40), (WHITE, 81), (BLACK, 20)]


def played(record):
    return list(zip(record.colours.tolist(), record.moves.tolist(), strict=True))


def read(tmp_path, data, size=None):
    path = tmp_path / "game.sgf"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return list(read_games(LocalFile(path), size))


def test_every_real_game_matches_its_answer():
    folder = shared("data/sgf")
    with (folder / "answers.tsv").open(encoding="utf-8") as file:
        answers = list(csv.DictReader(file, delimiter="\t"))
    assert len(answers) == 1022
    winners = {"B": BLACK, "W": WHITE, "D": 0, "d": 0, "2": BLACK, "?": None, "": None}
    for answer in answers:
        game = list(read_games(LocalFile(folder / answer["file"])))[int(answer["game"])]
        (record,) = game.records
        # Two files spell it otherwise: KM[325], and KO[込6目半] with no KM.
        is_respelt = answer["KM"] == "325" or "no-root" in answer["file"]
        komi = 6.5 if is_respelt else float(answer["KM"] or 0)
        expected = (int(answer["size"]), komi, winners[answer["RE"][:1]], int(answer["moves"]))
        assert (game.size, record.komi, record.winner, game.moves) == expected, answer
        assert len(record.moves) == game.moves
        passes = int(answer["pass_empty"]) + int(answer["pass_tt"])
        assert (record.moves == game.size**2).sum() == passes, answer
        assert np.abs(record.setup).sum() == int(answer["setup_stones"]), answer
        assert record.colours[0] == winners[answer["first"]], answer
        if answer["area_b_minus_w"]:
            assert game.board.area() == float(answer["area_b_minus_w"]), answer


def test_inspect_counts_the_real_records():
    found = in_process_json("inspect", shared("data/sgf/9x9"))
    assert (found["games"], found["moves"], found["skipped"]) == (1000, 61604, [])
    assert found["results"] == {"black": 471, "white": 497, "draw": 32, "unknown": 0}
    assert "games    22\n" in in_process("inspect", shared("data/sgf/edge")).stdout


def test_inspect_names_what_it_skips_and_refuses_a_source_of_nothing(tmp_path):
    (tmp_path / "[bad].sgf").write_text("(;SZ[9];B[ee];W[ee])")
    assert "move 2, E5, is on a stone" in in_process("inspect", tmp_path, code=2).stderr
    (tmp_path / "good.SGF").write_text(f"(;SZ[9]{MOVES})")
    assert in_process_json("inspect", tmp_path)["skipped"] == [
        {"file": str(tmp_path / "[bad].sgf"), "reason": "move 2, E5, is on a stone"}
    ]
    assert "no file or folder" in in_process("inspect", tmp_path / "gone", code=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        f"From: a (b)\nSubject: game (;-) [go]\n\n(;SZ[9]RE[B+R]{MOVES})\n-- \nbye :)",
        "(;GaMe[1]SiZe[9]REsult[B+R];Black[ee];White[tt];Black[cc])",
        "(;sz[9]re[b+r];b[EE];w[PASS];b[Cc])",
        "(\r\n ; SZ [ 9 ]\r\nRE\t[B+R] ; B [e\r\ne] ;W[ ];;B[cc];\r\n)\x1a",
        f"(SZ[9:9]RE[B+R]{MOVES})",
        f"(;(;GM[1]SZ[9]RE[B+R]{MOVES}))",
        "(;SZ[9];B[ee]W[];B[cc]RE[B+R])",
        "(;SZ[9]RE[B+R](;B[ee](;W[](;B[cc])(;B[zz]))(;W[ee]))(;B[aa]))",
        "(;SZ[9]RE[B+R](;B[ee];W[];B[cc])(;B[aa];W[",
        rf"(;SZ[9]RE[B+R]C[a \] (;B[aa\]) \\]{MOVES})",
        "(;SZ[9]RE[B+R];B[ee]C[ann [3k]: hi :)\nbob [2d]: (ok); bye\n];W[];B[cc])",
        "(;SZ[9]RE[B+R];B[ee]C[try B[aa];W[bb] (or [1d]) here];W[];B[cc];W[resign])",
        "(;SZ[9]RE[B+R]_X[1];B[ee](;W[]SZ[9];B[cc])(;W[aa]))",
        f"(;SZ[9]PB[ann [3k]]RE[B+R]{MOVES})",
        rf"(;SZ[9]\r\nRE[B+R]\r\n{MOVES}\r\n)",
        "> (;SZ[9]\n> RE[B+R]\n> ;B[ee]\n> ;W[];B[cc])",
        f"(;SZ[\uff19]HA[0]AB[]RE[B+R]MULTIGOGM[1]T2[x]{MOVES})",
        "(;SZ[9]RE[B+R]" + "(;" * 50_000 + MOVES + ")" * 50_001,
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_one_game_in_many_spellings(tmp_path, text):
    (game,) = read(tmp_path, text)
    assert (game.size, game.winner, played(game.records[0])) == (9, BLACK, PLAYED)


HEADERS = {
    "shift_jis": "PW[張栩]WR[九段]BR[九段]EV[第35期名人戦]",
    "euc_jp": "PW[張栩]WR[九段]BR[九段]EV[第35期名人戦]",
    "gbk": "PW[古力]WR[九段]BR[九段]EV[第18届中国围棋甲级联赛]",
    "big5": "PW[林至涵]WR[九段]BR[九段]EV[第十屆天元賽]",
}


@pytest.mark.parametrize("declared", ["", "CA[UTF-8]", "CA[GBK]"])
@pytest.mark.parametrize(
    ("encoding", "word", "result"),
    [
        ("shift_jis", "表", "白3目半勝ち"),  # its second byte is a backslash
        ("shift_jis", "ゾ", "白中押し勝ち"),  # its second byte is a closing bracket
        ("shift_jis", "評価表ｱ", "W+R"),
        ("gbk", "乗", "白中盘胜"),
        ("gbk", "乚", "黑超时负"),
        ("big5", "許", "白中盤勝"),
        ("big5", "包", "白勝2目半"),
        ("euc_kr", "바둑", "백 불계승"),
        ("euc_jp", "囲碁", "白半目勝ち"),
        ("iso2022_jp", "ぼぽ", "白中押し勝ち"),
        ("latin_1", "café", "Weiß gewinnt"),
        ("cp1251", "игры", "Белые выиграли"),
        *[(wide, "表", "白胜") for wide in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")],
        ("utf-8-sig", "表", "白胜"),
    ],
)
def test_no_encoding_swallows_a_move(tmp_path, declared, encoding, word, result):
    def games(header):
        root = f"{declared}{header}PB[{word}]SZ[9]RE[{result}]"
        text = f"(;{root};B[ee]C[{word}];W[];B[cc]C[{word}])\n"
        return [
            game.reason[8:]
            if isinstance(game, Skipped)
            else (game.size, game.winner, played(*game.records))
            for game in read(tmp_path, (text * 2).encode(encoding))
        ]

    assert games(HEADERS.get(encoding, "")) == [(9, WHITE, PLAYED)] * 2
    if encoding in HEADERS:  # A few characters can be misread, but never as another game.
        outcomes = [
            (9, WHITE, PLAYED),
            (9, None, PLAYED),
            "its encoding is in doubt: save it as UTF-8",
        ]
        assert games("") in [[outcome] * 2 for outcome in outcomes]


@pytest.mark.parametrize(
    ("text", "written", "guessed"),
    [
        ("(;SZ[9];B[ee]C[表];W[ff];B[cc])", "shift_jis", "latin_1"),
        ("(;PB[café]SZ[9];B[ee])", "latin_1", "gbk"),
    ],
)
def test_a_wrong_guess_that_swallows_a_property_skips_the_game(text, written, guessed):
    with pytest.raises(UnusableError, match="save it as UTF-8"):
        parse_game(text.encode(written).decode(guessed))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_needs_no_letter_beyond_ascii(tmp_path, encoding):
    (game,) = read(tmp_path, f"(;SZ[9]{MOVES})".encode(encoding))
    assert played(game.records[0]) == PLAYED


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "it is empty"),
        ("<html>Not found (404)</html>", "no SGF game"),
        ("(;SZ[9]RE[B+R])", "no moves"),
        ("(;SZ[9];B[ee];W[c", "cut short"),
        ("(;SZ[9];B[ee];W[cc]", "cut short"),
        ("(;GM[3]SZ[8];B[ee])", "not Go: GM[3]"),
        ("(;SZ[9:13];B[ee])", "not square"),
        ("(;SZ[999999999999];B[ee])", "not a board size"),
        ("(;SZ[9];B[ee];W[jj])", "move 2, W[jj], is not on a 9×9 board"),
        ("(;SZ[9]AB[aa:zz];W[ee])", "AB[aa:zz] is not on"),
        ("(;SZ[9];B[ee][ff])", "names 2 points"),
        ("(;SZ[9];B[ee];Wff];B[cc])", "damaged"),
        ("(;SZ[9];B[ee];[ff];B[cc])", "damaged"),
        ("(;SZ[9];B[ee](;W[aa]);W[bb])", "ambiguous"),
        ("(;SZ[9];B[ee]);W[bb])", "moves follow"),
        ("(;SZ[5]HA[2];W[cc])", "no standard placement"),
        ("(;SZ[9]AB[aa]AW[ab][ba];W[cc])", "legal position"),
    ],
)
def test_an_unusable_game_is_named_with_its_reason(tmp_path, text, reason):
    (skipped,) = read(tmp_path, text)
    assert reason in skipped.reason
    assert skipped.file == str(tmp_path / "game.sgf")


def test_a_bad_game_in_a_collection_spares_the_others(tmp_path):
    good = f"(;GM[1]SZ[9]{MOVES})"
    bad = ["(;GM[1]SZ[9];B[ee];W[dd]", "(;SZ[9];B[ee];Wff](;B[aa])(;B[bb]))", "(;SZ[13];B[aa])"]
    found = read(tmp_path, good + good.join(bad) + good, size=9)
    assert [played(game.records[0]) for game in found[::2]] == [PLAYED] * 4
    assert [skipped.reason[:22] for skipped in found[1::2]] == [
        "game 2: it is cut shor",
        "game 4: it is damaged ",
        "game 6: its board is 1",
    ]


@pytest.mark.parametrize(
    ("text", "komi"),
    {
        **{"6.5": 6.5, "6,5": 6.5, "+7.50": 7.5, " 7 ": 7, ".5": 0.5, "-3.5": -3.5, "": 0},
        **{"\u22125": -5, "\uff16\uff0e\uff15": 6.5, "6½": 6.5, "5 1/2": 5.5, "100": 100},
        **{"325": 6.5, "375": 7.5, "650": 6.5, "750": 7.5, "3.75": 7.5, "3又3/4子": 7.5},
        **{"6目半": 6.5, "込6目半": 6.5, "黑贴7.5目": 7.5, "6집반": 6.5, "逆コミ5目": -5},
        **{"6.5 points": 6.5, "nan": None, "1e999": None, "?": None, "5-6": None},
    }.items(),
)
def test_komi(text, komi):
    assert parse_komi(text) == komi


@pytest.mark.parametrize(
    ("result", "texts"),
    [
        ((BLACK, None), "B+R|B+Resign|b+t|B+F|B+|B + Time|Black wins by resignation|White resigns"),
        (
            (BLACK, None),
            "黑中盘胜|257手完, 黒中押し勝ち|흑 불계승|백 시간패|白投了|黑胜 白超时|S+R",
        ),
        ((WHITE, None), "W+Resign|\uff37\uff0b\uff32|Black lost on time|黒時間切れ負け|백 기권승"),
        ((WHITE, -3.5), "W+3.5|W+3,5|White wins by 3.5|白3目半勝ち|백 3집반승|白胜1又3/4子"),
        ((BLACK, 0.5), "B+0.50|B+.5|黒半目勝ち|흑 반집승|黑胜1/4子|共250手 黑胜半目"),
        ((0, 0), "0|Draw|draw|Jigo|和棋|持碁|무승부"),
        ((None, None), "|?|Void|Unknown|无胜负|打ち掛け|Both lost|Black wins, White wins|1-0"),
    ],
)
def test_results(result, texts):
    assert {text: parse_result(text) for text in texts.split("|")} == dict.fromkeys(
        texts.split("|"), result
    )


@pytest.mark.parametrize(
    ("root", "komi"),
    {
        "KM[50]HA[3]RU[Japanese]RE[W+R]": 0.5,
        "KM[450]RU[Japanese]RE[W+0.5]": 4.5,
        "KM[-550]RU[Japanese]RE[W+R]": -5.5,
        "KM[25]HA[1]RU[Chinese]RE[W+R]": 0.5,
        "KM[375]RU[Chinese]RE[W+0.25]": 7.5,
        "KM[400]RU[Chinese]RE[W+R]": 8,
        "KM[5.5]RU[Japanese]RE[W+R]": 5.5,
        "KM[0]HA[0]RU[Japanese]RE[W+2.5]": 6.5,
        "KM[0]HA[0]RU[Japanese]RE[W+R]": 6.5,
        "KM[0]HA[0]RU[Chinese]RE[W+1.75]": 7.5,
        "KM[0]HA[0]RU[Chinese]RE[W+1.5]": 0,
        "KM[0]HA[0]RU[Japanese]RE[W+3]": 0,
        "KM[0]HA[1]RU[Japanese]RE[W+R]": 0,
        "KM[0]HA[2]RU[Japanese]RE[W+2.5]": 0.5,
        "KM[0]HA[0]RU[Japanese]RE[W+R];AB[dd][pp]": 0,
    }.items(),
)
def test_komi_as_fox_writes_it(root, komi):
    game = parse_game(f"(;SZ[19]AP[GNU Go:3.8]AP[foxwq]{root}{MOVES})")
    assert (game.komi, game.winner) == (komi, WHITE)


@pytest.mark.parametrize(
    ("root", "winner"),
    {
        "KM[?]RE[B+R]": None,
        "KM[0]RE[B+2.5]": None,
        "KM[50]RE[B+2.5]": None,
        "KM[450]RE[B+R]": None,
        "KM[0]RE[B+2]": BLACK,
        "KM[50]RE[B+R]": BLACK,
    }.items(),
)
def test_a_result_under_a_doubtful_komi_is_not_used(root, winner):
    assert parse_game(f"(;SZ[9]{root}{MOVES})").records[0].winner == winner


def test_handicap_is_placed_only_where_the_record_leaves_it_out():
    def setup(text):
        return parse_game(f"(;SZ[9]HA[2]{text})").records[0].setup.nonzero()[0].tolist()

    assert setup(";W[ee]") == [24, 56]
    assert setup("AB[aa:ba];W[ee]") == setup(";W[ee]AB[ba:aa]") == [0, 1]
    assert setup(";B[aa];B[ba];W[ee]") == []


def test_a_move_that_our_rules_forbid_starts_a_new_record():
    ko = "(;SZ[5]RE[W+R]AB[ba][ab][bc]AW[ca][bb][db][cc];B[cb];W[bb];B[ee])"
    game = parse_game(ko)
    assert game.moves == 3
    assert [played(record) for record in game.records] == [[(BLACK, 7)], [(BLACK, 24)]]
    assert game.records[1].setup[[6, 7]].tolist() == [WHITE, 0]
    assert [record.winner for record in game.records] == [WHITE, WHITE]

    suicide = parse_game("(;SZ[5]AB[aa]AW[ab][bb][ca];W[ee];B[ba];W[aa])")
    assert [played(record) for record in suicide.records] == [[(WHITE, 24)], [(WHITE, 0)]]
    assert not (suicide.records[1].setup == BLACK).any()


def test_setup_in_mid_game_starts_a_new_record_and_two_passes_do_not():
    game = parse_game("(;SZ[5];B[aa];W[];B[];W[bb];AE[aa]AB[ee];B[cc];AB[cc];W[dd])")
    assert [len(record.moves) for record in game.records] == [4, 2]
    assert game.records[1].setup.nonzero()[0].tolist() == [6, 24]


def test_what_is_written_is_read_back_by_sgfmill_and_by_us():
    setup = np.zeros(81, np.int8)
    setup[[1, 80]] = BLACK, WHITE
    colours, moves = np.array(PLAYED).T
    text = SGF.write(Record(9, -0.5, setup, moves, colours, WHITE, -2.5), "a]\\;B[aa]", "é 碁")
    theirs = sgf.Sgf_game.from_bytes(text.encode())
    board, their_moves = sgf_moves.get_setup_and_moves(theirs)
    assert sorted(board.list_occupied_points()) == [("b", (8, 1)), ("w", (0, 8))]
    assert their_moves == [("b", (4, 4)), ("w", None), ("b", (6, 2))]
    assert [theirs.get_player_name(colour) for colour in "bw"] == ["a]\\;B[aa]", "é 碁"]
    assert (theirs.get_komi(), theirs.root.get("RE")) == (-0.5, "W+2.5")
    game = parse_game(text)
    (ours,) = game.records
    assert (played(ours), ours.margin, ours.setup.tolist()) == (PLAYED, -2.5, setup.tolist())


PIECES = [*"();[]\\: ", "SZ[5]", "B[aa]", "W[ab]", "AB[", "HA[2]", "KM[", "RE[", "PL[]", "1/2", "9"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([piece.encode() for piece in PIECES]) | st.binary(max_size=2)))
def test_any_bytes_give_a_game_or_a_reason(pieces):
    for tree in scan(decode(b"(;B[cc]" + b"".join(pieces) + b")")):
        try:
            game = replay(tree)
        except UnusableError:
            continue
        assert sum(len(record.moves) for record in game.records) <= game.moves


def test_the_longest_game_that_is_read(tmp_path):
    game, skipped = read(tmp_path, "".join(f"(;SZ[9]{';B[]' * n})" for n in (2000, 2001)))
    assert (game.moves, skipped.reason) == (2000, "game 2: it has over 2,000 moves")


@pytest.mark.parametrize("piece", [";", "(", "[a]", "C[a]!", "[a]!", ";AB[aa:ss];AE[aa:ss]"])
def test_a_huge_game_is_given_up_early_and_spares_the_next(piece, monkeypatch):
    monkeypatch.setattr("sparring.games.go.sgf.grammar._HIGHEST_COST", 20_000)
    huge, after = scan(f"(;SZ[19]C[x]{piece * 100_000})(;SZ[9]{MOVES})")
    assert "nodes and values" in huge.problem
    assert huge.end < 100_000
    assert replay(after).moves == 3


@pytest.mark.parametrize("piece", ["(;B[aa])", "(;A[])", "(;SZ[9]C[[x];B[aa]"])
def test_a_small_archive_of_countless_games_is_given_up(tmp_path, piece, monkeypatch):
    monkeypatch.setattr("sparring.games.go.sgf.files._FREE_COST", 20_000)
    *games, last = read(tmp_path, gzip.compress(piece.encode() * 100_000))
    assert len(games) < 2000
    assert "far more nodes or games" in last.reason


def test_real_games_packed_tightly_are_all_read(tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.games.go.sgf.files._FREE_COST", 0)
    games = b"".join(path.read_bytes() for path in sorted(shared("data/sgf/9x9/cgos").iterdir()))
    assert [game.size for game in read(tmp_path, lzma.compress(games))] == [9] * 400


@pytest.mark.parametrize(
    "piece", ["(", "(;C[", "(;A", "(;SZ[9]C[x]?", "(;SZ[9];B[aa]", "(; ", "[", "]("]
)
def test_hostile_text_takes_linear_time(tmp_path, piece):
    started = time.process_time()
    found = read(tmp_path, piece * (100_000 // len(piece)))
    assert all(isinstance(each, Skipped) for each in found)
    assert time.process_time() - started < 5
