"""Ways to choose a move: tree search, lookahead, the raw policy, and the fixed opponents."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx

from sparring.acting import search as gumbel
from sparring.errors import InputError
from sparring.games.go import rules
from sparring.games.go.record import BLACK, WHITE
from sparring.games.go.rules import Boards
from sparring.learner.state import Tree
from sparring.methods.selfplay.layers import playing_dtype
from sparring.methods.selfplay.network import CERTAIN, ILLEGAL, Model
from sparring.methods.selfplay.settings import BUILT_IN_PLAYERS, Search, SelfPlayRecipe

_PUCT_CONSTANT = 1.5


class Choice(NamedTuple):
    actions: jax.Array  # [B]
    weights: jax.Array  # [B, P + 1], the distribution that the player arrived at


Player = Callable[[Tree, Boards, jax.Array], Choice]
"""Pure: `(params, boards, key)`."""


def network_player(
    recipe: SelfPlayRecipe,
    search: Search,
    temperature: float,
    *,
    explores: bool = False,
    portable: bool = False,
) -> Player:
    """`explores` adds self-play's noise to PUCT's root; Gumbel search has the temperature alone."""
    model = Model(recipe, playing_dtype(search.precision), portable=portable)

    def choose(params: Tree, boards: Boards, key: jax.Array) -> Choice:
        params = model.prepare(params)
        if search.kind == "raw":
            return _sample(model.assess(params, boards)[0], temperature, key)
        if search.kind == "lookahead":
            return _sample(model.lookahead(params, boards), temperature, key)
        found = tree_search(model, search, temperature, explores, params, boards, key)
        return Choice(found.actions, found.weights)

    return choose


def tree_search(
    model: Model,
    search: Search,
    temperature: float,
    explores: bool,
    params: Tree,
    boards: Boards,
    key: jax.Array,
) -> gumbel.Found:
    logits, value = model.assess(params, boards)
    legal = rules.legal(boards)
    if search.kind == "gumbel":
        noise = temperature * jax.random.gumbel(jax.random.split(key)[1], logits.shape)
        considered = min(search.considered, boards.points + 1)
        step = partial(expand, model, params)
        return gumbel.search(
            step, boards, logits, value, legal, noise, search.simulations, considered
        )
    found = mctx.muzero_policy(
        params,
        key,
        mctx.RootFnOutput(prior_logits=logits, value=value, embedding=boards),
        partial(expand_for_mctx, model),
        search.simulations,
        ~legal,
        qtransform=_mean_or_zero,
        dirichlet_fraction=0.25 if explores else 0.0,
        dirichlet_alpha=10 / boards.points,
        pb_c_init=_PUCT_CONSTANT,
        temperature=max(temperature, 1e-3),
    )
    return gumbel.Found(found.action, found.action_weights, found.search_tree.children_visits[:, 0])


def expand(
    model: Model, params: Tree, before: Boards, actions: jax.Array
) -> tuple[Boards, jax.Array, jax.Array]:
    # Past the end of a game the sides only take turns, so its value alternates as ever.
    ended = before._replace(to_play=-before.to_play)
    after = rules.select(before.over, ended, rules.play(before, actions))
    return after, *model.assess(params, after)


def expand_for_mctx(
    model: Model, params: Tree, _: jax.Array, actions: jax.Array, before: Boards
) -> tuple[mctx.RecurrentFnOutput, Boards]:
    after, logits, value = expand(model, params, before, actions)
    # The discount of -1 is the sign flip: one player's gain is the other's loss.
    step = mctx.RecurrentFnOutput(
        reward=jnp.zeros_like(value),
        discount=-jnp.ones_like(value),
        prior_logits=logits,
        value=value,
    )
    return step, after


def _mean_or_zero(tree: mctx.Tree, node: jax.Array) -> jax.Array:
    """PUCT's Q: 0 for an unvisited move. mctx masks the root alone, so illegal moves sink here."""
    q = jnp.where(tree.children_visits[node] > 0, tree.qvalues(node), 0.0)
    return jnp.where(tree.children_prior_logits[node] > ILLEGAL / 2, q, ILLEGAL)


def _sample(logits: jax.Array, temperature: float, key: jax.Array) -> Choice:
    """At temperature 0, uniformly among the best."""
    if temperature == 0:
        logits = jnp.where(logits >= logits.max(axis=-1, keepdims=True), 0.0, ILLEGAL)
    else:
        logits = logits / temperature
    return Choice(jax.random.categorical(key, logits), jax.nn.softmax(logits))


def random_stone(_: Tree, boards: Boards, key: jax.Array) -> Choice:
    """For openings: any legal move, but a pass only if there is nothing else."""
    return _sample(jnp.where(rules.legal(boards), 0.0, ILLEGAL).at[:, -1].set(-1.0), 0, key)


def _random(_: Tree, boards: Boards, key: jax.Array) -> Choice:
    return _sample(jnp.where(rules.legal(boards), 0.0, ILLEGAL), 0, key)


def _greedy(_: Tree, boards: Boards, key: jax.Array, *, smart: bool) -> Choice:
    """The most area after one move; the smart one adds a sixth of a point for each liberty."""
    after = rules.children(boards)
    margin = rules.margin(after)
    worth, ending = (margin + after.komi) / boards.points, CERTAIN
    if smart:
        liberties = rules.liberties(after, BLACK) - rules.liberties(after, WHITE)
        worth, ending = (6 * (margin + after.komi) + liberties) / (7 * boards.points), 1.0
    mine = jnp.where(after.over, ending * jnp.sign(margin), worth) * -after.to_play
    return _sample(
        jnp.where(rules.legal(boards), mine.reshape(-1, boards.points + 1), ILLEGAL), 0, key
    )


def built_in_player(name: str) -> Player:
    if name not in BUILT_IN_PLAYERS:
        raise InputError(f"There is no player '{name}'. Use one of: {', '.join(BUILT_IN_PLAYERS)}.")
    return _random if name == "random" else partial(_greedy, smart=name == "smart-greedy")
