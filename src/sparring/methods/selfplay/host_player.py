"""A compiled player at a table on the host: one position in, one move out."""

import jax
import numpy as np

from sparring.arena.referees import Contestant
from sparring.common.errors import InputError, SparringError
from sparring.common.seeds import Seed
from sparring.games.table import IllegalMoveError, Mover, Table
from sparring.learner.state import Tree
from sparring.methods.selfplay.players import FixedPlayer, Player, network_player
from sparring.methods.selfplay.settings import SelfPlayRecipe


def player_of(recipe: SelfPlayRecipe, contestant: Contestant) -> Player:
    """`recipe` sets the game and how networks play; a checkpoint brings its own network."""
    if contestant.params is None:
        if why := recipe.env.why_no_opponent(contestant.name):
            raise InputError(f"{why}.")
        return FixedPlayer(recipe.env.build(), contestant.name)
    own, game = contestant.recipe or recipe, recipe.env.checkpoint_shape()
    if not isinstance(own, SelfPlayRecipe) or own.env.checkpoint_shape() != game:
        wanted = ", ".join(f"{key}={value}" for key, value in game.items())
        raise InputError(f"{contestant.name} does not play the game with {wanted}.")
    return network_player(own, recipe.match_search(), recipe.evaluate.temperature)


def build_mover(recipe: SelfPlayRecipe, contestant: Contestant) -> Mover:
    player, params = player_of(recipe, contestant), jax.device_put(contestant.params)
    game = recipe.env.build()
    types = {name: spec.dtype for name, spec in game.observation().items()}

    @jax.jit
    def choose(params: Tree, seen: Tree, words: jax.Array) -> jax.Array:
        return player(params, game.read(seen)[0], jax.random.wrap_key_data(words)).actions

    def move(table: Table, colour: int, seed: Seed) -> int:
        seen = {name: np.array([x], types[name]) for name, x in table.observation(colour).items()}
        action = int(np.asarray(choose(params, seen, seed.words()))[0])
        try:
            table.after(colour, action)
        except IllegalMoveError as error:
            problem = f"{contestant.name} found no legal move: are its weights finite?"
            raise SparringError(problem) from error
        return action

    return move
