"""The three learners' networks behind one interface, corrected by what the rules settle."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sparring.acting.search import ILLEGAL
from sparring.games.rules import CERTAIN, Boards, Rules
from sparring.learner.state import Tree
from sparring.methods.selfplay.heads import Heads, Output
from sparring.methods.selfplay.layers import SAMPLED, Trunk
from sparring.methods.selfplay.settings import SelfPlayModel, SelfPlayRecipe
from sparring.networks.cpu import fast_conv


class Prepared(NamedTuple):
    """Parameters with what is worth computing once for many positions. Stands in for them."""

    variables: Tree


@dataclass(unsafe_hash=True)
class GameModel:
    """Compared by value, so that equal models share what JAX has traced."""

    network: SelfPlayModel
    game: Rules
    _dtype: Any
    _fast_conv: bool
    _score_weight: float
    _prune: bool

    def __init__(self, recipe: SelfPlayRecipe, dtype: Any, *, portable: bool = False) -> None:
        """A `portable` model does not depend on the kind of device that traces it."""
        self._score_weight, self._prune = recipe.search.score_weight, recipe.search.prune
        self.network, self.game, self._dtype = recipe.model, recipe.env.build(), jnp.dtype(dtype)
        suits = dtype == jnp.float32 and max(self.game.shape) <= fast_conv.LARGEST_BOARD
        self._fast_conv = suits and not portable and jax.default_backend() == "cpu"

    @property
    def _heads(self) -> Heads:
        network = self.network
        return Heads(network, self.game, Trunk(network.channels, network.blocks, self._dtype))

    def init(self, key: jax.Array) -> Tree:
        boards = jax.tree.map(jnp.asarray, self.game.start(1))
        return self._heads.init(key, boards, True)["params"]

    def prepare(self, params: Tree) -> Prepared:
        if isinstance(params, Prepared):
            return params
        sampled = {
            name: {"kernel": fast_conv.sample_kernel(layer["kernel"], *self.game.shape)}
            for name, layer in params["trunk"].items()
            if self._fast_conv and layer["kernel"].ndim == 4
        }
        return Prepared({"params": params, SAMPLED: {"trunk": sampled}})

    def apply(self, params: Tree, boards: Boards, with_policy: bool = True) -> Output:
        output: Any = self._heads.apply(self.prepare(params).variables, boards, with_policy)
        return Output(*output)

    def apply_to_planes(self, params: Tree, planes: jax.Array) -> Output:
        output: Any = self._heads.apply(self.prepare(params).variables, None, True, planes)
        return Output(*output)

    @partial(jax.jit, static_argnums=0)  # A search traces it for the root and for the leaves.
    def assess(self, params: Tree, boards: Boards) -> tuple[jax.Array, jax.Array]:
        """Masked move logits [B, A] and values [B], corrected by what the rules settle."""
        output, pass_ends = self.apply(params, boards), self.game.pass_ends(boards)
        counted = self.game.margin(boards, boards.over | pass_ends)
        result, worth = self._settled(boards, counted)
        value = jnp.where(boards.over, worth, jnp.tanh(output.value_logit))
        if self._score_weight:
            lead = self._lead(boards, output, counted)
            value += self._score_weight * (lead - value)
            # Let the loser pass, or its self-captures corrupt the ownership targets.
            pass_ends &= (result > 0) | (lead > 0)
        if output.logits is None:
            return self.lookahead(params, boards), value
        is_pass = jnp.arange(self.game.actions) == self.game.actions - 1
        logits = output.logits + jnp.where(is_pass, (CERTAIN * result * pass_ends)[:, None], 0)
        return self._masked(boards, logits), value

    def _lead(self, boards: Boards, output: Output, counted: jax.Array) -> jax.Array:  # [B]
        """The mover's margin by predicted ownership, squashed: a row of points makes 0.76."""
        owners = jnp.tanh(output.ownership_logits) * boards.to_play[:, None]
        margin = jnp.where(boards.over, counted, self.game.count(boards, owners))
        return jnp.tanh(margin * boards.to_play / self.game.shape[1])

    def lookahead(self, params: Tree, boards: Boards) -> jax.Array:  # [B, A]
        """Masked logits from the value of the position after each move."""
        after = self.game.children(boards)
        value_logit = self.apply(params, after, with_policy=False).value_logit
        result, _ = self._settled(after, self.game.margin(after, after.over))
        theirs = jnp.where(after.over, CERTAIN * result, value_logit)
        mine = (theirs * after.to_play).reshape(-1, self.game.actions) * boards.to_play[:, None]
        return self._masked(boards, mine)

    def _masked(self, boards: Boards, logits: jax.Array) -> jax.Array:
        if self._prune:
            logits -= (
                2 * CERTAIN * self.game.pruned_actions(boards)
            )  # Worse than a pass that loses.
        return jnp.where(self.game.legal(boards), logits, ILLEGAL)

    def _settled(self, boards: Boards, margin: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mover's result and value if the game ended with this margin for Black."""
        worth = self.game.value(margin, jnp.sign(margin))
        return jnp.sign(margin) * boards.to_play, worth * boards.to_play
