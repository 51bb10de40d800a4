"""A game for the report, with the network's heat map and value, before any search, at each move."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from sparring.games.go.rules import Boards
from sparring.games.go.sgf.games import parse_game
from sparring.games.go.sgf.writing import result_text
from sparring.learner.state import Tree
from sparring.methods.selfplay.network import GoModel
from sparring.methods.selfplay.positions import replay_games
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.reporting.page import replays

_AT_ONCE = 16


@partial(jax.jit, static_argnums=0)
def _opinion(model: GoModel, params: Tree, boards: Boards) -> tuple[jax.Array, jax.Array]:
    logits, values = model.assess(params, boards)
    return jax.nn.softmax(logits), values


def illustrate(recipe: SelfPlayRecipe, params: Tree, sgf: str) -> dict[str, Any] | None:
    game = parse_game(sgf)
    if not game.records:
        return None
    played = game.records[0]
    length = len(played.moves)
    # One more pass gives the position after the last move.
    moves, colours = np.append(played.moves, played.size**2), np.append(played.colours, 1)
    boards = replay_games([replace(played, moves=moves, colours=colours)])[0].boards
    stones = np.sign(boards.chains)
    model, parts = GoModel(recipe, np.float32, portable=True), []
    for first in range(0, length, _AT_ONCE):
        rows = np.arange(first, first + _AT_ONCE)
        some = Boards(*(field.take(rows, 0, mode="clip") for field in boards))
        parts.append(_opinion(model, params, some))
    heat, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return replays.board_game(
        played.size,
        (replays.Ply(stones[i], colours[i], moves[i], heat[i], values[i]) for i in range(length)),
        stones[length],
        black=game.black,
        white=game.white,
        result=result_text(played.winner, played.margin),
    )
