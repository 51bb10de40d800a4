"""Games under pgx's rules, so that the peer's own referee judges both sides."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pgx.go import Go

from benchmarks.speed.peer_go import masked, start
from sparring.games.go import rules

Choose = Callable[[Any, jax.Array, jax.Array], jax.Array]
"""`(pgx states, last actions, key) -> actions`"""


def as_boards(states: Any, last: jax.Array, komi: float) -> rules.Boards:
    game = states._x
    komis = jnp.full(len(last), komi)
    return rules.from_stones(jnp.sign(game.board), 1 - 2 * game.color, komis, game.ko, last)


@jax.jit
def at_random(states: Any, _: jax.Array, key: jax.Array) -> jax.Array:
    """Uniformly among the legal moves, of which a pass is one."""
    return jax.random.categorical(key, masked(jnp.zeros(states.legal_action_mask.shape), states))


@cache
def stepper(env: Go) -> Callable[[Any, jax.Array], Any]:
    return jax.jit(jax.vmap(env.step))


def wins(env: Go, first: Choose, second: Choose, pairs: int, seed: int, opening: int = 0) -> int:
    """The first player's, in pairs of games that share `opening` random moves and swap colours."""
    key, won = jax.random.key(seed), 0
    for half in range(2):
        states, last = start(env, pairs, key), jnp.full(pairs, rules.NONE)
        seat = np.asarray(states.current_player) ^ half
        for ply in count():
            player = at_random if ply < opening else (first, second)[(ply + half) % 2]
            last = player(states, last, jax.random.fold_in(key, ply))
            states = stepper(env)(states, last)
            won += int((np.asarray(states.rewards)[np.arange(pairs), seat] > 0).sum())
            if states.terminated.all():
                break
    return won
