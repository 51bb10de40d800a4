"""`sparring bench`, and the throughput that collection reports."""

import time

import jax
import jax.numpy as jnp
import pytest

from sparring.games.chunks import GameChunk
from sparring.learner.stopwatch import Stopwatch
from sparring.loop.generation import open_generation
from sparring.loop.stages.collect import collect
from sparring.recipe.loading import load_recipe
from sparring.tools.bench import bench
from tests.support import sparring, sparring_json
from tests.support.loop import start, tiny_go


def test_the_stopwatch_counts_nested_tracing_once_and_apart():
    @jax.jit
    def inner(x):
        time.sleep(0.3)
        return x + 1

    ones, before = jnp.ones(3), time.time()
    with Stopwatch() as watch:
        started = time.time()
        jax.jit(lambda x: 2 * inner(x))(ones)
        compiled_in = time.time() - started
        time.sleep(0.2)
    assert 0.3 <= watch.compiling <= compiled_in
    assert 0.2 <= watch.working < time.time() - before - 0.3


def test_moves_per_second_are_the_searched_moves_in_the_store(tmp_path):
    work = open_generation(start(tiny_go("collect.episodes=12"), tmp_path), 0)
    started = time.time()
    (manifest,) = collect(work)
    elapsed, summary = time.time() - started, manifest.summary
    chunks = GameChunk.listed(work.store, [manifest])
    games = [chunk.read(work.store) for chunk in chunks]
    searched = sum(int(game.weights.sum()) for game in games)
    assert 0 < sum(len(game.moves) for game in games) - searched <= 2 * 12  # the openings
    assert summary["moves_per_s"] * summary["seconds"] == pytest.approx(searched)
    assert 0.5 * elapsed < summary["seconds"] + summary["compile_seconds"] < elapsed


@pytest.mark.slow
def test_bench_stops_a_long_collection_early_and_keeps_nothing(tmp_path):
    arguments = ("go-small", "collect.episodes=1000000", "--smoke", "--seconds", 0.5)
    found = sparring_json("bench", *arguments, cwd=tmp_path, timeout=120)
    assert [found[key] for key in ("size", "channels", "blocks", "simulations")] == [5, 8, 1, 2]
    assert found["seconds"]["collect"] == pytest.approx(1e6 * 1.5 * 25 / found["moves_per_s"])
    assert found["seconds"]["train"] == pytest.approx(4 / found["updates_per_s"])
    assert found["generation_seconds"] == pytest.approx(sum(found["seconds"].values()))
    assert not list(tmp_path.iterdir())


def test_bench_covers_an_agent_that_acts_alone():
    found = bench(load_recipe("memory-tmaze", ["model.kind=none"], smoke=True), 0.2)
    assert list(found["seconds"]) == ["train", "evaluate"]
    assert found["steps_per_s"] == pytest.approx(8 * 8 * found["updates_per_s"])


def test_bench_refuses_a_time_that_is_none():
    assert "positive" in sparring("bench", "go-small", "--seconds", 0, code=2).stderr
