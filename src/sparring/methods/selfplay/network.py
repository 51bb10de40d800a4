"""The three learners' networks behind one interface, corrected by what the rules settle."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.acting.search import ILLEGAL
from sparring.games.go import rules
from sparring.games.go.rules import Boards
from sparring.learner.state import Tree
from sparring.methods.selfplay.heads import Heads, Output
from sparring.methods.selfplay.layers import SAMPLED, Trunk
from sparring.methods.selfplay.settings import Env, SelfPlayModel, SelfPlayRecipe
from sparring.networks.cpu import fast_conv

CERTAIN = 100.0
"""The logit of a result that the rules have settled."""


class Prepared(NamedTuple):
    """Parameters with what is worth computing once for many positions. Stands in for them."""

    variables: Tree


def result_value(margin: jax.Array, winner: jax.Array, points: int, reward: str) -> jax.Array:
    """What a finished game is worth to Black, from -1 to 1. A NaN margin was never counted."""
    if reward == "win":
        return winner
    return jnp.where(jnp.isnan(margin), winner, (winner + jnp.clip(margin / points, -1, 1)) / 2)


@dataclass(unsafe_hash=True)
class GoModel:
    """Compared by value, so that equal models share what JAX has traced."""

    network: SelfPlayModel
    env: Env
    _dtype: Any
    _fast_conv: bool

    def __init__(self, recipe: SelfPlayRecipe, dtype: Any, *, portable: bool = False) -> None:
        """A `portable` model does not depend on the kind of device that traces it."""
        self.network, self.env, self._dtype = recipe.model, recipe.env, jnp.dtype(dtype)
        suits = dtype == jnp.float32 and recipe.env.size <= fast_conv.LARGEST_BOARD
        self._fast_conv = suits and not portable and jax.default_backend() == "cpu"

    @property
    def _heads(self) -> Heads:
        network = self.network
        return Heads(network.learner, Trunk(network.channels, network.blocks, self._dtype))

    def init(self, key: jax.Array) -> Tree:
        boards = jax.tree.map(jnp.asarray, rules.empty(1, self.env.size, self.env.komi))
        return self._heads.init(key, boards, True)["params"]

    def prepare(self, params: Tree) -> Prepared:
        if isinstance(params, Prepared):
            return params
        sampled = {
            name: {"kernel": fast_conv.sample_kernel(layer["kernel"], self.env.size)}
            for name, layer in params["trunk"].items()
            if self._fast_conv and layer["kernel"].ndim == 4
        }
        return Prepared({"params": params, SAMPLED: {"trunk": sampled}})

    def apply(self, params: Tree, boards: Boards, with_policy: bool = True) -> Output:
        output: Any = self._heads.apply(self.prepare(params).variables, boards, with_policy)
        return Output(*output)

    @partial(jax.jit, static_argnums=0)  # A search traces it for the root and for the leaves.
    def assess(self, params: Tree, boards: Boards) -> tuple[jax.Array, jax.Array]:
        """Masked move logits [B, P + 1] and values [B], corrected by what the rules settle."""
        output = self.apply(params, boards)
        result, worth = self._settled(boards, boards.over | (boards.passes > 0))
        if output.logits is None:
            logits = self.lookahead(params, boards)
        else:
            # After a pass, a second one ends the game with the board as it stands.
            logits = output.logits.at[:, -1].add(CERTAIN * result * (boards.passes > 0))
            logits = jnp.where(rules.legal(boards), logits, ILLEGAL)
        return logits, jnp.where(boards.over, worth, jnp.tanh(output.value_logit))

    def lookahead(self, params: Tree, boards: Boards) -> jax.Array:  # [B, P + 1]
        """Masked logits from the value of the position after each move."""
        after = rules.children(boards)
        value_logit = self.apply(params, after, with_policy=False).value_logit
        theirs = jnp.where(after.over, CERTAIN * self._settled(after, after.over)[0], value_logit)
        return jnp.where(rules.legal(boards), -theirs.reshape(-1, boards.points + 1), ILLEGAL)

    def _settled(self, boards: Boards, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mover's result and value if the game ended now; meaningless where not `wanted`."""
        margin = rules.margin(boards, wanted)
        worth = result_value(margin, jnp.sign(margin), boards.points, self.env.reward)
        return jnp.sign(margin) * boards.to_play, worth * boards.to_play
