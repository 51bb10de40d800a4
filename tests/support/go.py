"""Positions and games for the tests of Go."""

from functools import cache

import jax
import numpy as np

from sparring.games.go import rules

_from_stones = jax.jit(rules.from_stones)
_look = jax.jit(lambda boards: (rules.legal(boards), rules.margin(boards), boards.over))
_play = jax.jit(rules.play)


def diagram(rows, to_play=1, komi=0.5, last=rules.NONE):
    """One board from rows of X (Black), O (White) and dots."""
    stones = np.array([[{"X": 1, "O": -1, ".": 0}[point] for point in rows.replace(" ", "")]])
    return _from_stones(stones, np.array([to_play]), np.array([komi], np.float32), last=last)


def as_boards(positions):
    """One batch of `random_games`' positions."""
    columns = zip(*([p[name] for name in rules.Boards._fields] for p in positions), strict=True)
    return rules.Boards(*map(np.stack, columns))


@cache
def random_games(size, count, seed):
    """Whole games, each a list of (position as a dict, move). Passes are rare, so kos are not."""
    random = np.random.default_rng(seed)
    boards, games = rules.empty(count, size, 7.5), [[] for _ in range(count)]
    ended = np.zeros(count, bool)
    while True:
        legal, margin, over = map(np.asarray, _look(boards))
        ended |= over
        if ended.all():
            return games
        odds = legal * random.random(legal.shape)
        odds[:, -1] *= np.where(np.asarray(boards.moves) > size * size, 1.5, 0.5)
        moves = odds.argmax(axis=1)
        fields = jax.device_get(boards._asdict()) | {"legal": legal, "margin": margin}
        for i in np.flatnonzero(~ended):
            games[i].append(({name: value[i] for name, value in fields.items()}, int(moves[i])))
        boards = _play(boards, moves)
