"""A game for the report, with the network's heat map and value, before any search, at each move."""

from functools import partial
from typing import Any

import jax
import numpy as np

from sparring.arena.referees import Contestant
from sparring.games.chunks import Games
from sparring.games.record import Record
from sparring.games.rules import Boards
from sparring.games.table import Table
from sparring.learner.state import Tree
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.positions import replay_games
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.reporting.page import replays

_AT_ONCE = 16


@partial(jax.jit, static_argnums=0)
def _opinion(model: GameModel, params: Tree, boards: Boards) -> tuple[jax.Array, jax.Array]:
    logits, values = model.assess(params, boards)
    return jax.nn.softmax(logits), values


def illustrate(recipe: SelfPlayRecipe, player: Contestant, played: Record) -> dict[str, Any]:
    model, parts = GameModel(recipe, np.float32, portable=True), []
    game = model.game
    boards = replay_games(Games.of([played]), game).boards
    for first in range(0, len(played.moves), _AT_ONCE):
        rows = np.arange(first, first + _AT_ONCE)
        some = jax.tree.map(partial(np.take, indices=rows, axis=0, mode="clip"), boards)
        parts.append(_opinion(model, player.params, some))
    heat, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    table, plies, texts = game.table(), [], []
    for number, (colour, move) in enumerate(played.made()):
        if stones := table.stones():
            plies.append(replays.Ply(stones, colour, move, heat[number], values[number]))
        else:
            side = game.notation.side(colour)
            head = f"Move {number + 1} of {len(played.moves)}: {side} {table.name(move)}"
            thoughts = f"{_likeliest(table, heat[number])} · value for {side} {values[number]:+.2f}"
            texts.append((table.diagram(), f"{head}\n{thoughts}"))
        table.play(colour, move)
    name, result = player.name, game.notation.result(played)
    if stones := table.stones():
        return replays.board_game(played.size, plies, stones, black=name, white=name, result=result)
    texts.append((table.diagram(), f"Final position: {result}"))
    return replays.game_in_text(texts, first=name, second=name, result=result)


def _likeliest(table: Table, chances: np.ndarray) -> str:
    best = [move for move in np.argsort(-chances)[:3].tolist() if chances[move] >= 0.005]
    return " · ".join(f"{table.name(move)} {chances[move]:.0%}" for move in best)
