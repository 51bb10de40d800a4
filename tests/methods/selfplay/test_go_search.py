"""What search may know of Go: the score, own eyes, and when to pass."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sgfmill import boards as sgfmill_boards

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.games.go import rules
from sparring.methods.selfplay.method import SelfPlay
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.players import network_player
from sparring.methods.selfplay.selfplay import SelfPlayer
from sparring.methods.selfplay.settings import Search
from tests.support.go import as_boards, diagram, random_games
from tests.support.loop import tiny_go

KEY = jax.random.key(0)
PASS = 25
WALLS = "..XO. ..XO. ..XO. ..XO. ..XO."


@pytest.fixture(scope="module")
def params():
    """Untrained heads answer with their biases alone."""
    return jax.jit(SelfPlay(tiny_go()).initial_state)(KEY).params


def believing(params, owned=0.0, value=0.0, passing=0.0):
    """A network that gives every point the same ownership, in every position."""
    points = params["points"] | {"bias": jnp.array([0, np.arctanh(owned)])}
    board = params["board"] | {"bias": jnp.array([np.arctanh(value), passing])}
    return params | {"points": points, "board": board}


def is_eye(stones, colour, point):
    def at(offsets):
        return {(point[0] + i, point[1] + j) for i, j in offsets} & stones.keys()

    def liberties(start):
        chain, edge = set(), {start}
        while new := {p for p in edge - chain if stones.get(p) == colour}:
            chain |= new
            edge |= {(r + i, c + j) for r, c in new for i, j in sides}
        return sum(stones.get(p) == 0 for p in edge)

    sides, corners = [(0, 1), (1, 0), (0, -1), (-1, 0)], at(product((1, -1), repeat=2))
    walled = all(stones[p] == colour and liberties(p) > 1 for p in at(sides))
    cuts = sum(stones[p] == -colour for p in corners)
    return stones[point] == 0 and walled and cuts < (2 if len(corners) == 4 else 1)


def test_own_eyes_are_those_that_a_walk_over_the_board_finds():
    plies = [position for game in random_games(5, 48, seed=5) for position, _ in game]
    boards = as_boards(plies)
    points, expected = list(product(range(5), repeat=2)), []
    for chains, colour in zip(boards.chains, boards.to_play, strict=True):
        stones = dict(zip(points, np.sign(chains).tolist(), strict=True))
        expected.append([is_eye(stones, int(colour), point) for point in points])
    assert np.any(expected, axis=0).all()
    np.testing.assert_array_equal(jax.jit(rules.own_eyes)(boards), expected)


@pytest.mark.parametrize("kind", ["gumbel", "puct", "lookahead", "raw"])
def test_a_pruned_loser_passes_rather_than_fill_its_eyes(kind, params):
    boards = diagram(".XO.O XXOOO .XO.O XXOOO XXOOO", last=PASS)
    moves = [
        jax.jit(network_player(tiny_go(), Search(kind=kind, simulations=2, prune=prune), 0))(
            params, boards, KEY
        ).actions[0]
        for prune in (False, True)
    ]
    assert moves[0] in (0, 10)
    assert moves[1] == PASS


def test_a_network_that_loves_to_pass_still_plays_its_games(params):
    def stones_at_first_pass(*overrides):
        player = SelfPlayer(tiny_go("collect.opening_moves=0", *overrides))
        for record in player.games(believing(params, passing=30.0), 4, Seed(0)):
            board = sgfmill_boards.Board(5)
            for ply, move in enumerate(record.moves[: record.moves.tolist().index(PASS)]):
                board.play(*divmod(int(move), 5), "bw"[ply % 2])
            yield len(board.list_occupied_points())

    assert max(stones_at_first_pass()) == 0
    assert set(stones_at_first_pass("search.prune=true")) == {10}


@pytest.mark.parametrize("colour", [1, -1])
def test_the_score_is_predicted_until_the_game_ends_and_then_counted(colour, params):
    model = GameModel(tiny_go("search.score_weight=0.25"), jnp.float32)
    network, boards = believing(params, owned=0.2, value=-0.4), diagram(WALLS, colour, komi=2.5)
    predicted = 25 * 0.2 - colour * 2.5
    expected = 0.75 * -0.4 + 0.25 * np.tanh(predicted / 5)
    assert model.assess(network, boards)[1][0] == pytest.approx(expected, abs=1e-5)

    ended = boards._replace(passes=boards.passes + 2)
    expected = colour * (0.75 + 0.25 * np.tanh((15 - 10 - 2.5) / 5))
    assert model.assess(network, ended)[1][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("colour", "owned", "chance"), [(1, -0.5, 1), (-1, -0.5, 1 / 16), (-1, 0.5, 0)]
)
def test_who_is_behind_may_end_the_game_unless_it_expects_to_get_ahead(
    colour, owned, chance, params
):
    model = GameModel(tiny_go("search.score_weight=0.25"), jnp.float32)
    logits, _ = model.assess(believing(params, owned), diagram(WALLS, colour, 2.5, last=PASS))
    assert jax.nn.softmax(logits)[0, PASS] == pytest.approx(chance, abs=1e-6)


def test_a_score_needs_ownership_to_be_learned():
    with pytest.raises(InputError, match=r"raise train\.ownership_weight"):
        tiny_go("search.score_weight=0.25", "train.ownership_weight=0")
