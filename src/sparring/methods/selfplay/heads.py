"""The value, ownership and policy heads on a Go network's trunk."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparring.games.go import rules
from sparring.games.go.rules import Boards
from sparring.methods.selfplay.layers import Trunk, pool

_HIDDEN = 64


class Output(NamedTuple):
    """All for the player to move."""

    value_logit: jax.Array  # [B]; the value is its tanh
    ownership_logits: jax.Array  # [B, P]
    logits: jax.Array | None  # [B, P + 1], unmasked; None if not asked for or not learned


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
