"""Seconds until the raw policy beats `random` 95% of the time on 7×7, each side on one core."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

from benchmarks.speed.harness import Row, cores, process
from sparring.recipe.loading import load_recipe
from sparring.recipe.schema import Recipe

RECIPE = "go-7x7"
PAIRS, GOAL = 128, 0.95
_GIVE_UP = 600
"""Seconds. A side that has not got there is counted as if it just had."""
_PEER_ROUNDS_BETWEEN_LOOKS = 8

Progress = Iterator[tuple[Any, float]]
"""Parameters, and the seconds that they took since those before, compiling apart."""


def generations(recipe: Recipe, store: str) -> Progress:
    """The real collect and train stages, storing and loading included, with no tournament."""
    from sparring.learner.stopwatch import Stopwatch
    from sparring.loop.agents import load_agent
    from sparring.loop.generation import open_generation
    from sparring.loop.stages.ingest import begin
    from sparring.loop.stages.promote import promote
    from sparring.loop.stages.train import train

    run = begin(recipe, store, "benchmark")
    for offset in count():
        with Stopwatch() as watch:
            work = open_generation(run, offset)
            trained = train(work, run)  # It collects first.
        # Training goes on from a rejected checkpoint, but not from an abandoned one.
        verdict = {"passed": False, "reason": "the benchmark is the judge"}
        summary = {"scores": {}, "verdict": verdict}
        work.commit(work.attempt("evaluate"), "evaluate", [trained.id], summary)
        promote(work)
        yield load_agent(work.store, trained.id).params, watch.working


def _time_to_goal(progress: Progress, logits: Callable[..., Any]) -> dict[str, Any]:
    import jax
    from pgx.go import Go

    from benchmarks.speed.peer_go import masked
    from benchmarks.speed.pgx_matches import at_random, wins

    board = load_recipe(RECIPE).env
    env, seconds, curve = Go(size=board.size, komi=board.komi), 0.0, []
    greedy = jax.jit(lambda params, s, last, _: masked(logits(params, s, last), s).argmax(axis=1))
    for params, took in progress:
        seconds += took
        share = wins(env, partial(greedy, params), at_random, PAIRS, len(curve)) / (2 * PAIRS)
        curve.append([round(seconds, 1), round(share, 3)])
        print(f"{seconds:.0f} s: {share:.1%}", file=sys.stderr, flush=True)
        if share >= GOAL or seconds > _GIVE_UP:
            break
    return {"seconds": seconds, "curve": curve}


def ours(seed: int) -> dict[str, Any]:
    import jax.numpy as jnp

    from benchmarks.speed.pgx_matches import as_boards
    from sparring.methods.selfplay.network import GameModel

    recipe = load_recipe(RECIPE, [f"seed={seed}"])
    with tempfile.TemporaryDirectory() as store:

        def logits(params: Any, states: Any, last: Any) -> Any:
            boards = as_boards(states, last, recipe.env.komi)
            return GameModel(recipe, jnp.float32).apply(params, boards).logits

        return _time_to_goal(generations(recipe, store), logits)


def peer(seed: int) -> dict[str, Any]:
    from pgx.go import Go

    from benchmarks.speed import peer_go, peer_learning
    from sparring.learner.stopwatch import Stopwatch

    network = peer_go.ResNet(channels=32, blocks=3, batch_norm=False)
    board = load_recipe(RECIPE).env
    loop = peer_learning.train(Go(size=board.size, komi=board.komi), network, 16, seed)

    def progress() -> Progress:
        while True:
            with Stopwatch() as watch:
                *_, params = islice(loop, _PEER_ROUNDS_BETWEEN_LOOKS)
            yield params, watch.working

    return _time_to_goal(progress(), lambda *arguments: network.evaluate(*arguments)[0])


def rows(rounds: int) -> list[Row]:
    found: dict[str, list[dict[str, Any]]] = {"ours": [], "peer": []}
    for seed in range(rounds):
        for side in (ours, peer):
            with process(cores()[:1]) as pool:
                found[side.__name__].append(pool.submit(side, seed).result())
    seconds = ([run["seconds"] for run in runs] for runs in found.values())
    measure = "Seconds until the raw policy beats `random` on 7×7"
    return [Row(measure, *seconds, inverse=True, details=found)]
