"""The compiled rules against sgfmill, GNU Go, pgx and published counts."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from sgfmill import boards as sgfmill_boards
from sgfmill import sgf, sgf_moves

from sparring.games.chunks import Games
from sparring.games.go import rules, symmetry
from sparring.games.go.game import Go
from sparring.games.go.sgf.games import parse_game
from sparring.methods.selfplay.positions import replay_games
from tests.support import program, shared
from tests.support.go import as_boards, diagram, random_games

play, legal, margin = jax.jit(rules.play), jax.jit(rules.legal), jax.jit(rules.margin)


def stones_of(board):
    colours = {"b": 1, "w": -1, None: 0}
    return [
        colours[board.get(row, column)] for row in range(board.side) for column in range(board.side)
    ]


def sgfmill_legal(board, colour, ko):
    """sgfmill allows suicide, and shows it by leaving the point empty."""
    allowed = []
    for point in range(board.side**2):
        where = divmod(point, board.side)
        ok = board.get(*where) is None and where != ko
        if ok:
            trial = board.copy()
            trial.play(*where, colour)
            ok = trial.get(*where) is not None
        allowed.append(ok)
    return [*allowed, True]


@pytest.mark.parametrize(("size", "count", "every"), [(5, 48, 1), (9, 6, 3), (19, 4, 250)])
def test_random_games_agree_with_sgfmill(size, count, every):
    kos = 0
    for game in random_games(size, count, seed=size):
        board, ko = sgfmill_boards.Board(size), None
        for ply, (position, move) in enumerate(game):
            colour = "bw"[ply % 2]
            assert np.sign(position["chains"]).tolist() == stones_of(board)
            assert position["margin"] == board.area_score() - 7.5
            if ply % every == 0 or ko:
                assert position["legal"].tolist() == sgfmill_legal(board, colour, ko)
            ko = None if move == size * size else board.play(*divmod(move, size), colour)
            kos += ko is not None
    assert kos > 0


def test_gnu_go_allows_the_same_moves():
    letters, size = "ABCDEFG", 7
    commands, expected = [f"boardsize {size}"], []

    def vertex(point):
        return "pass" if point == size * size else f"{letters[point % size]}{size - point // size}"

    for game in random_games(size, 8, seed=1):
        commands.append("clear_board")
        for ply, (position, move) in enumerate(game):
            colour = "bw"[ply % 2]
            commands += [f"{len(expected) + 1} all_legal {colour}", f"play {colour} {vertex(move)}"]
            expected.append({vertex(point) for point in np.flatnonzero(position["legal"][:-1])})
    engine = [program("gnugo"), "--mode", "gtp", "--chinese-rules"]
    answers = subprocess.run(
        engine, input="\n".join(commands) + "\n", text=True, capture_output=True
    )
    replies = [reply.split() for reply in answers.stdout.strip().split("\n\n")]
    assert not [reply for reply in replies if reply[0].startswith("?")]
    assert [set(reply[1:]) for reply in replies if reply[0] != "="] == expected


def test_pgx_agrees_until_it_ends_a_game():
    import pgx.go

    env = pgx.go.Go(size=5, komi=7.5)
    step = jax.jit(env.step)
    scored = 0
    for game in random_games(5, 24, seed=2):
        state = env.init(jax.random.key(0))
        black = int(state.current_player)
        for position, move in game:
            if state.terminated:
                break  # It forfeits a repeated position, and stops a move before our limit.
            assert state.legal_action_mask.tolist() == position["legal"].tolist()
            state = step(state, move)
        else:
            if game[-2][1] == game[-1][1] == 25:
                assert state.rewards[black] == np.sign(position["margin"])
                scored += 1
    assert scored >= 5


def test_real_games_replay_as_in_sgfmill():
    files = sorted(shared("data/sgf/9x9").rglob("*.sgf"))[::8]
    records = [parse_game(file.read_bytes()).records[0] for file in files]
    positions = replay_games(Games.of(records), Go(9, 0))
    row = 0
    for file in files:
        board, moves = sgf_moves.get_setup_and_moves(sgf.Sgf_game.from_bytes(file.read_bytes()))
        for colour, move in moves:
            # sgfmill counts rows from the bottom.
            theirs = np.reshape(stones_of(board), (9, 9))[::-1].ravel()
            assert (np.sign(positions.boards.chains[row]) == theirs).all(), file
            if move:
                board.play(*move, colour)
            row += 1
        assert positions.ownership[row - 1].sum() == board.area_score(), file
    assert row == len(positions.move) > 5000
    assert np.asarray(legal(positions.boards))[np.arange(row), positions.move].all()


def test_counts_of_move_sequences_on_3x3():
    boards, counts = rules.empty(1, 3, 0.5), []
    for _ in range(6):
        allowed = np.asarray(legal(boards)) & ~np.asarray(boards.over)[:, None]
        rows, actions = np.nonzero(allowed)
        counts.append(len(rows))
        boards = play(jax.tree.map(lambda leaf, rows=rows: np.asarray(leaf)[rows], boards), actions)
    assert counts == [10, 91, 738, 5281, 33384, 179712]


def test_a_ko_is_barred_for_one_move():
    boards = play(diagram(".XO.. XO.O. .XO.. ..... ....."), np.array([7]))
    assert (boards.ko[0], legal(boards)[0, 6]) == (6, False)
    for elsewhere in (24, 20):
        boards = play(boards, np.array([elsewhere]))
    assert legal(boards)[0, 6]


def test_a_snapback_may_be_played_at_once():
    # White takes one stone, but the capturing chain is left with that one liberty.
    boards = play(diagram("X.OX. OOOX. XXXX. ..... .....", to_play=-1), np.array([1]))
    assert (boards.ko[0], legal(boards)[0, 0]) == (rules.NONE, True)
    assert (play(boards, np.array([0])).stones >= 0).all()


def test_a_tie_is_a_draw_and_dead_stones_count():
    assert margin(diagram(".X.O. .X.O. .X.O. .X.O. .X.O.", komi=0))[0] == 0
    assert margin(diagram("OX.O. .X.O. .X.O. .X.O. .X.O.", komi=0))[0] == 5 - 11


def test_moves_and_masks_commute_with_the_symmetries():
    plies = [ply for game in random_games(5, 48, seed=5)[:12] for ply in game]
    boards = as_boards(position for position, _ in plies)
    moves = np.array([move for _, move in plies])
    assert (boards.ko >= 0).any()

    @jax.jit
    def both_ways(which):
        turned = symmetry.turn_boards(boards, which)
        after = rules.play(turned, symmetry.turn_actions(jnp.asarray(moves), 5, which))
        expected = symmetry.turn_boards(rules.play(boards, jnp.asarray(moves)), which)
        masks = rules.legal(turned), symmetry.turn_values(rules.legal(boards), 5, which)
        return after, expected, masks

    images = set()
    for which in range(8):
        after, expected, masks = both_ways(np.full(len(moves), which))
        jax.tree.map(np.testing.assert_array_equal, after, expected)
        np.testing.assert_array_equal(*masks)
        images.add(np.asarray(after.chains).tobytes())
    assert len(images) == 8


def test_chains_have_the_liberties_that_a_flood_fill_counts():
    plies = [ply for game in random_games(5, 48, seed=5)[:4] for ply, _ in game]
    boards = as_boards(plies)
    for stones, found in zip(boards.stones, jax.jit(rules.chain_liberties)(boards), strict=True):
        grid, found = np.reshape(stones, (5, 5)), np.reshape(found, (5, 5))
        for colour in (1, -1):
            labels, count = ndimage.label(grid == colour)
            for chain in (labels == number + 1 for number in range(count)):
                assert (found[chain] == (ndimage.binary_dilation(chain) & (grid == 0)).sum()).all()
