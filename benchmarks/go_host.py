"""The host's work in `go-19x19-gpu`, at its real sizes: python -m benchmarks.go_host

Games are random legal moves, 541 ± 80 of them, with random search targets. The chip is stood in for
by answers that cost nothing, so the figures are the host's alone.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.tables import header, row
from sparring.common.gc_tuning import collect_less_often
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.experience.chunks import ChunkWriter
from sparring.games.chunks import GAMES_PER_CHUNK, GameChunk, GameEncoder
from sparring.games.record import Record
from sparring.loop.run import provenance
from sparring.methods.selfplay import batched_play, selfplay
from sparring.methods.selfplay.positions import preparer, taught_positions
from sparring.methods.selfplay.replay import Replay
from sparring.recipe.loading import load_recipe
from sparring.store.store import Store

RECIPE = load_recipe("go-19x19-gpu")
GO, RANDOM = RECIPE.env.build(), np.random.default_rng(0)


def lengths(count: int) -> np.ndarray:
    return RANDOM.normal(541, 80, count).clip(100, 2 * GO.actions - 1).astype(int)


def games() -> Iterator[Record]:
    @jax.jit
    def ply(boards: Any, noise: jax.Array) -> Any:
        legal = GO.legal(boards)
        odds = jax.nn.softmax(3 * noise, where=legal)
        return GO.play(boards, odds.argmax(axis=1)), odds

    boards, ends, searches = GO.start(GAMES_PER_CHUNK), lengths(GAMES_PER_CHUNK), []
    for _ in range(ends.max()):
        boards, odds = ply(boards, RANDOM.standard_normal((len(ends), GO.actions), np.float32))
        searches.append(np.asarray(odds))
    for search, end in zip(np.stack(searches, axis=1), ends, strict=True):
        moves = [((-1) ** number, move) for number, move in enumerate(search[:end].argmax(axis=1))]
        yield replace(
            GO.record(moves).counted(RANDOM.normal()),
            search=search[:end].astype(np.float16),
            weights=RANDOM.random(end) < RECIPE.collect.full_search,
            values=RANDOM.uniform(-1, 1, end),
        )


def timed(name: str, work: Callable[[], Any], times: int = 1) -> None:
    started = time.process_time()
    work()
    row(name, f"{1000 * (time.process_time() - started) / times:,.1f} ms")


def chunks(store: Store) -> None:
    played, out = list(games()), store.attempt("line/datasets/own")
    writer = ChunkWriter(GameChunk, out, partial(GameEncoder, preparer(GO)))
    timed("Writing a chunk", lambda: [writer.add(game) for game in played])
    writer.close()
    manifest = out.commit(provenance(RECIPE, "benchmark"), "ingest", None, [], {})
    (chunk,) = GameChunk.listed(store, [manifest])
    row("Its size", f"{manifest.blobs[chunk.name].size / 1e6:.1f} MB")
    timed("Loading it", lambda: taught_positions(chunk.read(store), GO, 1.0))
    timed(
        "Loading it by replaying",
        lambda: taught_positions(chunk.read(store)._replace(prepared=None), GO, 1.0),
    )
    replay = Replay(RECIPE, Experience(store, [], [manifest], 1), Seed(0))
    rows, steps = range(RECIPE.train.batch_size), range(1, 1 + 3 * replay._block)
    replay.batch(0, rows)
    row("Updates for each 16 chunks", str(replay._block))

    def batches() -> None:
        for step in steps:
            jax.block_until_ready(jax.device_put(replay.batch(step, rows)))

    timed("Drawing and joining a batch", batches, len(steps))
    replay.close()


def shard() -> None:
    total, size = RECIPE.collect.episodes // RECIPE.collect.shards, RECIPE.collect.parallel_games
    ends, searched, words = lengths(total), [], Seed(0).words()

    def move(mesh: Any, game: Any, group: int, *given: Any) -> Any:
        boards, orders, _, keys = given[2:]
        numbers, plies = (keys ^ words).T
        searched.append((orders & ~batched_play.RESTART == 0).sum())
        zeros, weights = np.zeros(len(orders), int), np.zeros((len(orders), GO.actions), "f2")
        return boards, (zeros, weights, zeros, zeros, plies + 1 == ends[numbers], zeros)

    started = time.process_time()
    with (
        mock.patch.object(batched_play, "_move", move),
        mock.patch("jax.default_backend", return_value="gpu"),
    ):
        for _ in selfplay.SelfPlayer(RECIPE).games(None, total, Seed(0)):
            pass
    seconds, groups = time.process_time() - started, np.ceil(np.divide(searched, size)).sum()
    row(f"Searches of {size} boards in a shard", f"{groups:,.0f}")
    row("The boards that are wanted", f"{sum(searched) / groups / size:.1%}")
    row("Python between two of them", f"{1000 * seconds / groups:.1f} ms")


if __name__ == "__main__":
    collect_less_often()  # As every step does.
    header("CPU time, or size", "Measured")
    with tempfile.TemporaryDirectory() as folder:
        chunks(Store.open(folder))
    shard()
