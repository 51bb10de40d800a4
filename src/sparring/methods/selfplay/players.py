"""Ways to choose a move: tree search, lookahead, the raw policy, and the fixed opponents."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sparring.acting import search as gumbel
from sparring.acting.search import ILLEGAL
from sparring.games.rules import Boards, Rules, select
from sparring.learner.state import Tree
from sparring.methods.selfplay.layers import playing_dtype
from sparring.methods.selfplay.network import GameModel
from sparring.methods.selfplay.settings import Search, SelfPlayRecipe
from sparring.networks.cpu.once import once


class Choice(NamedTuple):
    actions: jax.Array  # [B]
    weights: jax.Array  # [B, A], the distribution that the player arrived at
    values: jax.Array  # [B], for the player to move; 0 from a player without a network


Player = Callable[[Tree, Boards, jax.Array], Choice]
"""Pure: `(params, boards, key)`, with one key or one for each board. A tree, like `Partial`:
players that differ in their leaves alone share a compiled program."""


def network_player(
    recipe: SelfPlayRecipe,
    search: Search,
    temperature: float,
    *,
    explores: bool = False,
    portable: bool = False,
) -> Player:
    """`explores` adds self-play's noise to PUCT's root; Gumbel search has the temperature alone."""
    recipe = recipe.model_copy(update={"search": search})
    model = GameModel(recipe, playing_dtype(search.precision), portable=portable)
    if search.kind == "gumbel":
        return _GumbelPlayer(model, search, temperature, explores=False)
    return _NetworkPlayer(model, search, temperature, explores)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _NetworkPlayer:
    model: GameModel
    search: Search
    temperature: float
    explores: bool

    def __call__(self, params: Tree, boards: Boards, key: jax.Array) -> Choice:
        model, search, temperature = self.model, self.search, self.temperature
        params = model.prepare(params)
        if search.kind == "raw":
            logits, values = model.assess(params, boards)
            return _sample(logits, temperature, key)._replace(values=values)
        if search.kind == "lookahead":
            logits = model.lookahead(params, boards)
            return _sample(logits, temperature, key)._replace(values=jnp.tanh(logits.max(axis=1)))
        found = tree_search(model, search, temperature, self.explores, params, boards, key)
        return Choice(found.actions, found.weights, found.values)


class _GumbelPlayer(_NetworkPlayer):
    """Its temperature is traced, so a match with another one reuses self-play's program."""


jax.tree_util.register_dataclass(_GumbelPlayer, ["temperature"], ["model", "search", "explores"])


def tree_search(
    model: GameModel,
    search: Search,
    temperature: float,
    explores: bool,
    params: Tree,
    boards: Boards,
    key: jax.Array,
) -> gumbel.Found:
    logits, value = model.assess(params, boards)
    legal, step = model.game.legal(boards), partial(expand, model, params)
    if search.kind == "puct":
        from sparring.acting import puct  # Importing mctx takes a tenth of a second.

        alpha = 10 / math.prod(model.game.shape) if explores else None
        key = key.ravel()[0]  # mctx takes one for the batch.
        return puct.search(
            step, boards, logits, value, legal, key, search.simulations, temperature, alpha
        )
    noise = temperature * _gumbel(key if key.ndim else jax.random.split(key)[1], logits.shape)
    considered = min(search.considered, model.game.actions)
    sizes = search.simulations, considered, search.least_spread
    return gumbel.search(step, boards, logits, value, legal, noise, *sizes)


def expand(
    model: GameModel, params: Tree, before: Boards, actions: jax.Array
) -> tuple[Boards, jax.Array, jax.Array]:
    def move(before: Boards, actions: jax.Array) -> Boards:
        # Past the end of a game the sides only take turns, so its value alternates as ever.
        ended = before._replace(to_play=-before.to_play)
        return select(before.over, ended, model.game.play(before, actions))

    after = once(move, before, actions)
    logits, value = model.assess(params, after)
    return after, logits, value


def _gumbel(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    if key.ndim:
        return jax.vmap(lambda own: jax.random.gumbel(own, shape[1:]))(key)
    return jax.random.gumbel(key, shape)


def _sample(logits: jax.Array, temperature: float, key: jax.Array) -> Choice:
    """At temperature 0, uniformly among the best."""
    if temperature == 0:
        logits = jnp.where(logits >= logits.max(axis=-1, keepdims=True), 0.0, ILLEGAL)
    else:
        logits = logits / temperature
    actions = jnp.argmax(_gumbel(key, logits.shape) + logits, axis=-1)
    return Choice(actions, jax.nn.softmax(logits), jnp.zeros(actions.shape))


@jax.tree_util.register_static
@dataclass(frozen=True)
class FixedPlayer:
    """One of the game's own opponents, or `opening` for random first moves."""

    game: Rules
    name: str

    def __call__(self, params: Tree, boards: Boards, key: jax.Array) -> Choice:
        ranks = self.game.preferences(self.name, boards)
        return _sample(jnp.where(self.game.legal(boards), ranks, ILLEGAL), 0, key)
