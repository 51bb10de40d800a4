"""Does speed cost strength? One trained 9×9 network plays itself through both searches."""

import tempfile
from functools import partial
from typing import Any

from benchmarks.speed.harness import Row, cores, process
from sparring.arena.intervals import share_interval
from sparring.recipe.loading import load_recipe

PAIRS = 32
"""For each round."""
_TRAINING = ["collect.episodes=192", "collect.shards=1", "train.steps=300", "train.batch_size=128"]
_GENERATIONS = 2
_OPENING = 2


def match(rounds: int) -> tuple[list[int], int]:
    """Sparring's wins in each round, and its raw policy's against `random`."""
    import jax
    import jax.numpy as jnp
    from pgx.go import Go

    from benchmarks.speed import peer_go
    from benchmarks.speed.learning import generations
    from benchmarks.speed.pgx_matches import as_boards, at_random, wins
    from sparring.methods.selfplay.network import GameModel
    from sparring.methods.selfplay.players import network_player

    recipe = load_recipe("go-9x9", _TRAINING)
    with tempfile.TemporaryDirectory() as store:
        line = generations(recipe, store)
        params = jax.device_put([next(line)[0] for _ in range(_GENERATIONS)][-1])
    env, komi = Go(size=recipe.env.size, komi=recipe.env.komi), recipe.env.komi
    temperature = recipe.evaluate.temperature
    player = network_player(recipe, recipe.search, temperature)
    plain = GameModel(recipe, jnp.float32, portable=True)

    def evaluate(params: Any, states: Any, last: jax.Array) -> tuple[jax.Array, jax.Array]:
        output = plain.apply(params, as_boards(states, last, komi))
        return output.logits, jnp.tanh(output.value_logit)

    def ours(params: Any, states: Any, last: jax.Array, key: jax.Array) -> jax.Array:
        return player(params, as_boards(states, last, komi), key).actions

    def theirs(*arguments: Any) -> jax.Array:
        simulations = recipe.search.simulations
        return peer_go.search(env, evaluate, simulations, *arguments, temperature).action

    def raw(params: Any, states: Any, last: jax.Array, _: jax.Array) -> jax.Array:
        return peer_go.masked(evaluate(params, states, last)[0], states).argmax(axis=1)

    ours, theirs, raw = (partial(jax.jit(each), params) for each in (ours, theirs, raw))
    won = [wins(env, ours, theirs, PAIRS, seed, _OPENING) for seed in range(rounds)]
    return won, wins(env, raw, at_random, PAIRS, 0)


def rows(rounds: int) -> list[Row]:
    with process(cores()) as pool:
        won, against_random = pool.submit(match, rounds).result()
    games = 2 * PAIRS * rounds
    low, high = share_interval(sum(won) / games, games)
    details = {
        "wins": sum(won),
        "games": games,
        "interval": [low, high],
        "raw_policy_against_random": against_random / (2 * PAIRS),
    }
    measure = "Games won, the same network on both sides"
    return [Row(measure, [sum(won)], [games - sum(won)], details=details)]
