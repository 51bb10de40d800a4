"""The plain AlphaZero loop: 64 games at once, and twelve updates after every 512 moves."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pgx.go import Go

from benchmarks.speed import peer_go

GAMES, TURNS, UPDATES, BATCH = 64, 8, 12, 128
_REPLAY = 20_000
_LEARNING_RATE = 1e-3


def _turned(planes: np.ndarray, which: int) -> np.ndarray:
    """[B, N, N, ...] under one of the eight symmetries."""
    return np.rot90(planes[:, ::-1] if which > 3 else planes, which, axes=(1, 2))


def train(env: Go, network: peer_go.ResNet, simulations: int, seed: int) -> Iterator[Any]:
    """The parameters after each round of moves and updates."""
    key, random = jax.random.key(seed), np.random.default_rng(seed)
    states = peer_go.start(env, GAMES, key)
    size = states.observation.shape[1]
    optimiser = optax.adamw(_LEARNING_RATE)
    params = jax.jit(network.init)(key, states.observation)
    opt_state = optimiser.init(params)
    move = jax.jit(partial(peer_go.self_play_move, env, network, simulations))

    @jax.jit
    def update(params: Any, opt_state: Any, seen: Any, policy: Any, result: Any) -> tuple[Any, Any]:
        def loss(params: Any) -> jax.Array:
            logits, value = network.apply(params, seen)
            return jnp.mean(optax.softmax_cross_entropy(logits, policy) + (value - result) ** 2)

        changes, opt_state = optimiser.update(jax.grad(loss)(params), opt_state, params)
        return optax.apply_updates(params, changes), opt_state

    playing: list[list[tuple]] = [[] for _ in range(GAMES)]
    replay: list[tuple] = []
    for turn in count(1):
        before = jax.device_get((states.observation, states.current_player))
        states, targets = move(params, states, jax.random.fold_in(key, turn))
        ended, rewards, targets = jax.device_get((states.terminated, states.rewards, targets))
        for lane, step in enumerate(zip(*before, targets, strict=True)):
            playing[lane].append(step)
            if ended[lane]:
                replay += [
                    (seen, target, rewards[lane, who]) for seen, who, target in playing[lane]
                ]
                playing[lane] = []
        if turn % TURNS:
            continue
        del replay[:-_REPLAY]
        for _ in range(UPDATES if len(replay) >= 4 * BATCH else 0):
            drawn = (replay[i] for i in random.integers(len(replay), size=BATCH))
            seen, policy, result = map(np.stack, zip(*drawn, strict=True))
            which = random.integers(8)
            points = _turned(policy[:, :-1].reshape(-1, size, size), which).reshape(BATCH, -1)
            policy = np.hstack([points, policy[:, -1:]])
            params, opt_state = update(params, opt_state, _turned(seen, which), policy, result)
        yield jax.block_until_ready(params)
