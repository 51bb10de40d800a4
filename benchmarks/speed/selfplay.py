"""Searched moves per second on `go-9x9`: the real collect stage beside pgx with mctx."""

import tempfile
import time
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from benchmarks.speed.harness import Row, cores, process, together
from sparring.recipe.loading import load_recipe

RECIPE = "go-9x9"
GAMES_PER_CORE = 96
PEER_BATCHES = (16, 64, 256)
_MIDDLE_GAME = 30


def collect_stage(seed: int) -> dict[str, float]:
    from sparring.loop.generation import open_generation
    from sparring.loop.stages.collect import collect
    from sparring.loop.stages.ingest import begin

    overrides = [f"collect.episodes={GAMES_PER_CORE * len(cores())}", "collect.shards=1"]
    with tempfile.TemporaryDirectory() as store:
        run = begin(load_recipe(RECIPE, [*overrides, f"seed={seed}"]), store, "benchmark")
        return collect(open_generation(run, 0))[0].summary


@cache
def _peer(batch: int) -> tuple[Any, Any, float]:
    import jax
    from pgx.go import Go

    from benchmarks.speed import peer_go, pgx_matches

    recipe, key = load_recipe(RECIPE), jax.random.key(0)
    env = Go(size=recipe.env.size, komi=recipe.env.komi)
    network = peer_go.ResNet(recipe.model.channels, recipe.model.blocks, batch_norm=True)
    states = peer_go.start(env, batch, key)
    for ply in range(_MIDDLE_GAME):
        actions = pgx_matches.at_random(states, None, jax.random.key(ply))
        states = pgx_matches.stepper(env)(states, actions)
    params = jax.jit(network.init)(key, states.observation)
    move = jax.jit(partial(peer_go.self_play_move, env, network, recipe.search.simulations))
    started = time.perf_counter()
    compiled = move.lower(params, states, key).compile()
    return partial(compiled, params), states, time.perf_counter() - started


def peer_compile_seconds(batch: int) -> float:
    return _peer(batch)[2]


def peer_moves_per_s(batch: int, seconds: float) -> float:
    import jax

    move, states, _ = _peer(batch)
    started, turns = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        states, _ = jax.block_until_ready(move(states, jax.random.key(turns)))
        turns += 1
    return turns * batch / (time.perf_counter() - started)


def rows(rounds: int) -> list[Row]:
    with ExitStack() as stack:
        ours = stack.enter_context(process(cores()))
        peers = {
            "as one process": [stack.enter_context(process(cores()))],
            "with a process on each core": [stack.enter_context(process([c])) for c in cores()],
        }
        found, best = {}, {}
        for name, pools in peers.items():
            compiling = [together(pools, peer_compile_seconds, n)[0] for n in PEER_BATCHES]
            tried = {n: sum(together(pools, peer_moves_per_s, n, 2)) for n in PEER_BATCHES}
            best[name] = max(tried, key=tried.__getitem__)
            details = {"peer_by_batch": tried, "peer_compile_seconds": compiling[0]}
            measure = f"Searched moves a second, the peer {name}"
            found[name] = Row(measure, [], [], details=details)
        for seed in range(rounds):
            summary = ours.submit(collect_stage, seed).result()
            for name, row in found.items():
                row.details.setdefault("compile_seconds", summary["compile_seconds"])
                row.ours.append(summary["moves_per_s"])
                row.peer.append(sum(together(peers[name], peer_moves_per_s, best[name], 6)))
    return list(found.values())
