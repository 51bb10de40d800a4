"""Positions that self-play stores ready to use, beside those of replayed games."""

import io
import threading
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.experience.chunks import ChunkWriter
from sparring.games.chunks import GameChunk, GameEncoder, Games
from sparring.games.go.game import Go
from sparring.loop.run import provenance
from sparring.methods.selfplay import positions, replay
from sparring.store.store import Store
from tests.support.go import random_games
from tests.support.loop import tiny_go

GO = Go(5, 7.5)


class ReleasedEncoder(GameEncoder):
    """Every search target and no position, as release 0.1 wrote them."""

    def encode(self):
        arrays, buffer = Games.of(self._games)._asdict(), io.BytesIO()
        del arrays["prepared"]
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue(), super().encode()[1]


def records(full_search):
    random = np.random.default_rng(0)
    for game in random_games(5, 48, seed=5):
        record = GO.record([(int(ply["to_play"]), move) for ply, move in game])
        yield replace(
            record.counted(random.normal()),
            search=random.dirichlet(np.ones(26), len(game)),
            weights=random.random(len(game)) < full_search,
            values=random.uniform(-1, 1, len(game)),
        )


def stored(folder, encoder, full_search=0.25, shards=1):
    store, manifests = Store.open(str(folder)), []
    for shard in range(shards):
        writer = ChunkWriter(GameChunk, out := store.attempt(f"line/datasets/{shard}"), encoder)
        for record in records(full_search):
            writer.add(record)
        writer.close()
        manifests.append(out.commit(provenance(tiny_go(), "run"), "ingest", None, [], {}))
    return Experience(store, [], manifests, 1)


def first_batch(experience):
    recipe = tiny_go("train.steps=1", "train.batch_size=256", "train.value_lambda=0.8")
    sampler = replay.Replay(recipe, experience, Seed(0))
    try:
        return sampler.batch(0, range(256))
    finally:
        sampler.close()


@pytest.mark.parametrize("full_search", [0, 0.25, 1])
def test_stored_positions_need_no_replay_and_give_the_batches_of_released_chunks(
    full_search, tmp_path, monkeypatch
):
    old = first_batch(stored(tmp_path / "old", ReleasedEncoder, full_search))
    experience = stored(tmp_path / "new", partial(GameEncoder, positions.preparer(GO)), full_search)
    monkeypatch.delattr(positions, "_replayed")
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), first_batch(experience), old)
    np.testing.assert_allclose(old.search.sum(axis=1), 1, atol=0.01)


def test_chunks_load_side_by_side_and_each_only_once(tmp_path, monkeypatch):
    experience = stored(tmp_path, partial(GameEncoder, positions.preparer(GO)), shards=2)
    together, read, names = threading.Barrier(2), GameChunk.read, []

    def read_in_pairs(chunk, store):
        names.append(chunk.manifest.id)
        together.wait(60)
        return read(chunk, store)

    monkeypatch.setattr(replay, "core_count", lambda: 16)
    monkeypatch.setattr(GameChunk, "read", read_in_pairs)
    first_batch(experience)
    assert sorted(names) == [shard.id for shard in experience.episodes]


@pytest.mark.parametrize(
    ("platforms", "asked"), [("", "cpu"), ("cuda,cpu", "cpu"), ("cuda", None), ("tpu", None)]
)
def test_games_are_replayed_on_a_cpu_only_if_jax_may_use_one(platforms, asked, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda backend: [backend])
    before = jax.config.jax_platforms
    jax.config.update("jax_platforms", platforms)
    try:
        assert positions._replaying_device() == asked
    finally:
        jax.config.update("jax_platforms", before)
