"""Ways to choose a move: tree search, lookahead, the raw policy, and the fixed opponents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from sparring.acting import search as gumbel
from sparring.acting.search import ILLEGAL
from sparring.errors import InputError
from sparring.games.go import rules
from sparring.games.go.record import BLACK, WHITE
from sparring.games.go.rules import Boards
from sparring.learner.state import Tree
from sparring.methods.selfplay.layers import playing_dtype
from sparring.methods.selfplay.network import CERTAIN, GoModel
from sparring.methods.selfplay.settings import BUILT_IN_PLAYERS, Search, SelfPlayRecipe


class Choice(NamedTuple):
    actions: jax.Array  # [B]
    weights: jax.Array  # [B, P + 1], the distribution that the player arrived at


Player = Callable[[Tree, Boards, jax.Array], Choice]
"""Pure: `(params, boards, key)`. A tree, like `Partial`: players that differ in their leaves alone
share a compiled program."""


def network_player(
    recipe: SelfPlayRecipe,
    search: Search,
    temperature: float,
    *,
    explores: bool = False,
    portable: bool = False,
) -> Player:
    """`explores` adds self-play's noise to PUCT's root; Gumbel search has the temperature alone."""
    model = GoModel(recipe, playing_dtype(search.precision), portable=portable)
    if search.kind == "gumbel":
        return _GumbelPlayer(model, search, temperature, explores=False)
    return _NetworkPlayer(model, search, temperature, explores)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _NetworkPlayer:
    model: GoModel
    search: Search
    temperature: float
    explores: bool

    def __call__(self, params: Tree, boards: Boards, key: jax.Array) -> Choice:
        model, search, temperature = self.model, self.search, self.temperature
        params = model.prepare(params)
        if search.kind == "raw":
            return _sample(model.assess(params, boards)[0], temperature, key)
        if search.kind == "lookahead":
            return _sample(model.lookahead(params, boards), temperature, key)
        found = tree_search(model, search, temperature, self.explores, params, boards, key)
        return Choice(found.actions, found.weights)


class _GumbelPlayer(_NetworkPlayer):
    """Its temperature only scales noise, so it is a leaf: matches reuse self-play's program."""


jax.tree_util.register_dataclass(_GumbelPlayer, ["temperature"], ["model", "search", "explores"])


def tree_search(
    model: GoModel,
    search: Search,
    temperature: float,
    explores: bool,
    params: Tree,
    boards: Boards,
    key: jax.Array,
) -> gumbel.Found:
    logits, value = model.assess(params, boards)
    legal, step = rules.legal(boards), partial(expand, model, params)
    if search.kind == "puct":
        from sparring.acting import puct  # Importing mctx takes a tenth of a second.

        alpha = 10 / boards.points if explores else None
        return puct.search(
            step, boards, logits, value, legal, key, search.simulations, temperature, alpha
        )
    noise = temperature * jax.random.gumbel(jax.random.split(key)[1], logits.shape)
    considered = min(search.considered, boards.points + 1)
    return gumbel.search(step, boards, logits, value, legal, noise, search.simulations, considered)


def expand(
    model: GoModel, params: Tree, before: Boards, actions: jax.Array
) -> tuple[Boards, jax.Array, jax.Array]:
    # Past the end of a game the sides only take turns, so its value alternates as ever.
    ended = before._replace(to_play=-before.to_play)
    after = rules.select(before.over, ended, rules.play(before, actions))
    logits, value = model.assess(params, after)
    return after, logits, value


def _sample(logits: jax.Array, temperature: float, key: jax.Array) -> Choice:
    """At temperature 0, uniformly among the best."""
    if temperature == 0:
        logits = jnp.where(logits >= logits.max(axis=-1, keepdims=True), 0.0, ILLEGAL)
    else:
        logits = logits / temperature
    return Choice(jax.random.categorical(key, logits), jax.nn.softmax(logits))


def _uniform(pass_logit: float, _: Tree, boards: Boards, key: jax.Array) -> Choice:
    return _sample(jnp.where(rules.legal(boards), 0.0, ILLEGAL).at[:, -1].set(pass_logit), 0, key)


random_stone: Player = Partial(_uniform, -1.0)
"""For openings: any legal move, but a pass only if there is nothing else."""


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


_BUILT_IN: dict[str, Player] = {
    "random": Partial(_uniform, 0.0),
    "greedy": Partial(partial(_greedy, smart=False)),
    "smart-greedy": Partial(partial(_greedy, smart=True)),
}


def built_in_player(name: str) -> Player:
    if name not in BUILT_IN_PLAYERS:
        raise InputError(f"There is no player '{name}'. Use one of: {', '.join(BUILT_IN_PLAYERS)}.")
    return _BUILT_IN[name]
