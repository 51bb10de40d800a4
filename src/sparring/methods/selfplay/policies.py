"""How a checkpoint plays when it is exported or served."""

from typing import Any

import jax
import jax.numpy as jnp

from sparring.acting.episodes import Policy
from sparring.acting.search import ILLEGAL
from sparring.games.rules import Boards
from sparring.games.vectorized import with_extent
from sparring.learner.state import Tree
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.players import network_player
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.networks.distributions import Categorical

_PROBED_MOVES = 5
_NO_SEARCH = """
**This is the network without the search**, so it plays more weakly than its scores say. For a
search of your own, it gives the moves' logits and the value for the player to move, from -1 to 1.
"""
_NO_RULES = "It knows no rules, and takes the game's `observe` as `planes`, and its `legal`.\n"


def with_search(recipe: SelfPlayRecipe) -> Policy:
    # In float32, so that an export plays the same wherever it runs.
    search = recipe.match_search().model_copy(update={"precision": "float32"})
    player, game = network_player(recipe, search, 0, portable=True), recipe.env.build()

    def act(params: Tree, carry: Tree, seen: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        boards, playable = game.read(seen)
        return jnp.where(playable, player(params, boards, key).actions, -1), carry

    return Policy(act, lambda _: (), game.observation(), game.description)


def without_search(recipe: SelfPlayRecipe) -> Policy:
    model = GameModel(recipe, jnp.float32, portable=True)
    game = model.game

    def from_position(params: Tree, carry: Tree, seen: Tree) -> tuple[Categorical, jax.Array]:
        logits, value = model.assess(params, game.read(seen)[0])
        return Categorical(logits), value

    def from_planes(params: Tree, carry: Tree, seen: Tree) -> tuple[Categorical, jax.Array]:
        output: Any = model.apply_to_planes(params, with_extent(seen["planes"]))
        logits = jnp.where(seen["legal"], output.logits, ILLEGAL)
        return Categorical(logits), jnp.tanh(output.value_logit)

    def act(params: Tree, carry: Tree, seen: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        return distribution_and_value(params, carry, seen)[0].mode(), carry

    observation, description = game.observation(), game.description + _NO_SEARCH
    distribution_and_value = from_position if game.portable_rules else from_planes
    if not game.portable_rules:
        depth = jax.eval_shape(lambda: game.planes(game.start(1), False)).shape[-1] - 1
        observation = {
            "planes": jax.ShapeDtypeStruct((*game.shape, depth), jnp.float32),
            "legal": jax.ShapeDtypeStruct((game.actions,), bool),
        }
        description += _NO_RULES
    return Policy(act, lambda _: (), observation, description, distribution_and_value)


def planes_after_moves(recipe: SelfPlayRecipe) -> Policy:
    """What the network is shown of a user's game, after moves that the observation picks."""
    game = recipe.env.build()

    def move(boards: Boards, draws: jax.Array) -> tuple[Boards, None]:
        rank = jnp.cumsum(game.legal(boards), axis=1)
        return game.play(boards, jnp.argmax(rank > draws[:, None] % rank[:, -1:], axis=1)), None

    def act(params: Tree, carry: Tree, draws: jax.Array, key: jax.Array) -> tuple[Tree, Tree]:
        boards, _ = jax.lax.scan(move, game.start(len(draws)), draws.T.astype(jnp.int32))
        return jnp.moveaxis(game.planes(boards, False), 2, 0).astype(jnp.float32), carry

    return Policy(act, lambda _: (), jax.ShapeDtypeStruct((_PROBED_MOVES,), jnp.uint8), "")
