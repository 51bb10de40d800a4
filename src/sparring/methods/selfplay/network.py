"""The three learners' networks, behind one interface."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.acting.search import ILLEGAL
from sparring.games.go import rules
from sparring.games.go.rules import Boards
from sparring.learner.state import Tree
from sparring.methods.selfplay.layers import SAMPLED, Trunk, pool
from sparring.methods.selfplay.settings import Env, SelfPlayModel, SelfPlayRecipe
from sparring.networks.cpu import fast_conv

CERTAIN = 100.0
"""The logit of a result that the rules have settled."""
_HIDDEN = 64


class Output(NamedTuple):
    """All for the player to move."""

    value_logit: jax.Array  # [B]; the value is its tanh
    ownership_logits: jax.Array  # [B, P]
    logits: jax.Array | None  # [B, P + 1], unmasked; None if not asked for or not learned


class Prepared(NamedTuple):
    """Parameters with what is worth computing once for many positions. Stands in for them."""

    variables: Tree


def _by_board(x: jax.Array) -> jax.Array:  # [N, N, B, C] -> [B, P, C]
    return x.reshape(-1, *x.shape[2:]).swapaxes(0, 1)


class Heads(nn.Module):
    learner: str
    trunk: Trunk

    @nn.compact
    def __call__(self, boards: Boards, with_policy: bool) -> Output:
        x = self.trunk(boards)
        by_point = nn.Dense(2, kernel_init=nn.initializers.zeros, name="points")(x)
        by_point = _by_board(by_point)
        hidden = nn.relu(nn.Dense(_HIDDEN, name="hidden")(pool(x)))
        by_board = nn.Dense(2, kernel_init=nn.initializers.zeros, name="board")(hidden)
        logits = None
        if with_policy and self.learner == "actor-critic":
            logits = jnp.concatenate([by_point[..., 0], by_board[:, 1:]], axis=-1)
        elif with_policy and self.learner == "attention":
            logits = MoveAttention(name="attention")(self.trunk(rules.children(boards)), boards)
        return Output(by_board[:, 0], by_point[..., 1], logits)


class MoveAttention(nn.Module):
    """Embeds the position after each move; one transformer layer lets the moves see each other."""

    @nn.compact
    def __call__(self, successors: jax.Array, boards: Boards) -> jax.Array:
        legal = rules.legal(boards)
        reduced = _by_board(nn.relu(nn.Dense(2, name="reduce")(successors)))
        features = jnp.concatenate([reduced.reshape(-1, 2 * boards.points), pool(successors)], -1)
        x = nn.Dense(_HIDDEN, name="embed")(features).reshape(-1, boards.points + 1, _HIDDEN)
        x = x * legal[..., None]
        attend = nn.MultiHeadDotProductAttention(num_heads=2, name="attend")
        x = nn.LayerNorm(name="norm_a")(x + attend(x, mask=legal[:, None, None, :]))
        inner = nn.relu(nn.Dense(_HIDDEN, name="forward_a")(x))
        x = nn.LayerNorm(name="norm_b")(x + nn.Dense(_HIDDEN, name="forward_b")(inner))
        return nn.Dense(1, kernel_init=nn.initializers.zeros, name="logit")(x)[..., 0]


def result_value(margin: jax.Array, winner: jax.Array, points: int, reward: str) -> jax.Array:
    """What a finished game is worth to Black, from -1 to 1. A NaN margin was never counted."""
    if reward == "win":
        return winner
    return jnp.where(jnp.isnan(margin), winner, (winner + jnp.clip(margin / points, -1, 1)) / 2)


@dataclass(unsafe_hash=True)
class Model:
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
