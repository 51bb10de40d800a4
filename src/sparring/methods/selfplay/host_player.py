"""A compiled player at a table on the host: one position in, one move out."""

import jax
import numpy as np

from sparring.arena.referees import Contestant
from sparring.errors import InputError, SparringError
from sparring.games.go import rules
from sparring.games.go.table import Mover, Table
from sparring.learner.state import Tree
from sparring.methods.selfplay.players import Player, built_in_player, network_player
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.seeds import Seed


def player_of(recipe: SelfPlayRecipe, contestant: Contestant) -> Player:
    """`recipe` sets the board and how networks play; a checkpoint brings its own network."""
    if contestant.params is None:
        return built_in_player(contestant.name)
    own, size = contestant.recipe or recipe, recipe.env.size
    if not isinstance(own, SelfPlayRecipe) or own.env.size != size:
        raise InputError(f"{contestant.name} does not play Go on a {size}×{size} board.")
    return network_player(own, recipe.match_search(), recipe.evaluate.temperature)


def build_mover(recipe: SelfPlayRecipe, contestant: Contestant) -> Mover:
    player, params = player_of(recipe, contestant), jax.device_put(contestant.params)

    @jax.jit
    def choose(params: Tree, position: tuple[jax.Array, ...], words: jax.Array) -> jax.Array:
        return player(params, rules.from_stones(*position), jax.random.wrap_key_data(words)).actions

    def move(table: Table, colour: int, seed: Seed) -> int:
        position = tuple(np.array([value], np.float32) for value in _position(table, colour))
        point = int(np.asarray(choose(params, position, seed.words()))[0])
        if not table.board.is_legal(colour, point):
            raise SparringError(f"{contestant.name} found no legal move: are its weights finite?")
        return point

    return move


def _position(table: Table, colour: int) -> tuple[list[int], int, float, int, int]:
    """The arguments of `rules.from_stones`. Ko and a pass matter only to the other colour."""
    board = table.board
    decisive = board.pass_move + 0.5  # no larger komi changes a result
    ko = board.ko[1] if board.ko and board.ko[0] == colour else rules.NONE
    last = table.moves[-1][1] if table.moves and table.moves[-1][0] != colour else rules.NONE
    return board.stones, colour, min(max(table.komi, -decisive), decisive), ko, last
