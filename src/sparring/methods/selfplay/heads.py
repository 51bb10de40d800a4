"""The value, ownership and policy heads on a trunk."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.games.rules import Boards, Rules
from sparring.methods.selfplay.layers import Trunk, pool
from sparring.methods.selfplay.settings import SelfPlayModel

_HIDDEN = 64
_REDUCED = 8


class Output(NamedTuple):
    """All for the player to move."""

    value_logit: jax.Array  # [B]; the value is its tanh
    ownership_logits: jax.Array  # [B, P]
    logits: jax.Array | None  # [B, A], unmasked; None if not asked for or not learned


def _by_board(x: jax.Array) -> jax.Array:  # [N, N, B, C] -> [B, P, C]
    return x.reshape(-1, *x.shape[2:]).swapaxes(0, 1)


def _flat(x: jax.Array) -> jax.Array:  # [B, P, C] -> [B, P · C]
    return x.reshape(-1, x.shape[1] * x.shape[2])


class Heads(nn.Module):
    network: SelfPlayModel
    game: Rules
    trunk: Trunk

    @nn.compact
    def __call__(
        self, boards: Boards, with_policy: bool, planes: jax.Array | None = None
    ) -> Output:
        game, learner, detailed = self.game, self.network.learner, self.network.liberties
        x = self.trunk(game.planes(boards, detailed) if planes is None else planes)
        each, zeros = game.actions_per_point, nn.initializers.zeros
        others = game.actions - each * x.shape[0] * x.shape[1]
        by_point = _by_board(nn.Dense(each + 1, kernel_init=zeros, name="points")(x))
        summary = pool(x)
        if not each:
            # These actions may depend on any place, which pooling forgets.
            places = _flat(_by_board(nn.relu(nn.Dense(_REDUCED, name="reduce")(x))))
            summary = jnp.concatenate([places, summary], axis=-1)
        hidden = nn.relu(nn.Dense(_HIDDEN if each else 2 * _HIDDEN, name="hidden")(summary))
        by_board = nn.Dense(1 + others, kernel_init=zeros, name="board")(hidden)
        logits = None
        if with_policy and learner == "actor-critic":
            logits = by_board[:, 1:]
            if each:
                logits = jnp.concatenate([_flat(by_point[..., :each]), logits], axis=-1)
        elif with_policy and learner == "attention":
            successors = self.trunk(game.planes(game.children(boards), detailed))
            logits = MoveAttention(name="attention")(successors, game.legal(boards))
        return Output(by_board[:, 0], by_point[..., each], logits)


class MoveAttention(nn.Module):
    """Embeds the position after each move; one transformer layer lets the moves see each other."""

    @nn.compact
    def __call__(self, successors: jax.Array, legal: jax.Array) -> jax.Array:
        reduced = _by_board(nn.relu(nn.Dense(2, name="reduce")(successors)))
        features = jnp.concatenate([_flat(reduced), pool(successors)], -1)
        x = nn.Dense(_HIDDEN, name="embed")(features).reshape(-1, legal.shape[1], _HIDDEN)
        x = x * legal[..., None]
        attend = nn.MultiHeadDotProductAttention(num_heads=2, name="attend")
        x = nn.LayerNorm(name="norm_a")(x + attend(x, mask=legal[:, None, None, :]))
        inner = nn.relu(nn.Dense(_HIDDEN, name="forward_a")(x))
        x = nn.LayerNorm(name="norm_b")(x + nn.Dense(_HIDDEN, name="forward_b")(inner))
        return nn.Dense(1, kernel_init=nn.initializers.zeros, name="logit")(x)[..., 0]
