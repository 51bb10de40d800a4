"""The plain-Python rules, against GNU Go and sgfmill."""

import random

import pytest
from sgfmill import boards

from sparring.games.go.gtp.client import Engine
from sparring.games.go.host import Board, handicap_points, parse_vertex, vertex
from sparring.games.record import BLACK, WHITE
from tests.support import program

LETTER = {BLACK: "b", WHITE: "w"}


@pytest.fixture
def gnugo():
    with Engine(f"gtp:{program('gnugo')} --mode gtp", 60) as engine:
        yield engine


def test_random_games_agree_on_every_legal_move_and_count(gnugo):
    rng, kos = random.Random(0), 0
    for size in (3, 4, 5, 5, 7, 9):
        gnugo.ask(f"boardsize {size}")
        gnugo.ask("clear_board")
        board, theirs, colour = Board(size), boards.Board(size), BLACK
        for _ in range(200):
            legal = [point for point in range(size * size) if board.is_legal(colour, point)]
            listed = gnugo.ask(f"all_legal {LETTER[colour]}").split()
            assert sorted(parse_vertex(name, size) for name in listed) == legal
            point = rng.choice([*legal, board.pass_move])
            board.play(colour, point)
            gnugo.ask(f"play {LETTER[colour]} {vertex(point, size)}")
            if point != board.pass_move:
                theirs.play(*divmod(point, size), LETTER[colour])
            assert board.area() == theirs.area_score()
            kos += board.ko is not None
            colour = -colour
    assert kos >= 10


def test_handicap_points_are_gnu_gos(gnugo):
    for size in (5, 6, 7, 8, 9, 11, 13, 14, 19):
        gnugo.ask(f"boardsize {size}")
        for stones in range(1, 11):
            gnugo.ask("clear_board")
            placed, names = gnugo.attempt(f"fixed_handicap {stones}")
            expected = {parse_vertex(name, size) for name in names.split()} if placed else set()
            assert set(handicap_points(stones, size) or ()) == expected, (size, stones)
