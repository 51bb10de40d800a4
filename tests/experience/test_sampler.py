"""Chunks, slots and prefetching, through a sampler that a plug-in might write."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from sparring.common.prefetch import Prefetcher
from sparring.common.seeds import Seed
from sparring.experience import columns
from sparring.experience.chunks import ChunkWriter
from sparring.experience.columns import ColumnChunk
from sparring.experience.mixture import Mixture
from sparring.experience.sampler import Sampler
from sparring.loop.run import provenance
from sparring.recipe.schema import Recipe
from sparring.store.store import Store


class Transitions(Mixture):
    def examples(self, window, episode, steps, random):
        frames = window.starts[episode] + steps
        state = window.columns["state"]
        return {"state": state.at(frames), "next": state.at(frames + 1)}


def test_a_pass_gives_each_stored_transition_once(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "CHUNK_BYTES", 200)
    store = Store.open(str(tmp_path))
    writer = ChunkWriter(ColumnChunk, out := store.attempt("line/datasets/own"))
    for number in range(20):
        state = np.float32([[number, step] for step in range(1 + number % 5 + 1)])
        split = "odd" if number % 2 else "even"
        writer.add({"state": state, "action": state}, dataset="own", split=split, held_out=False)
    writer.close()
    made_by = provenance(Recipe(name="line", method="none"), "run")
    chunks = ColumnChunk.listed(store, [out.commit(made_by, "ingest", None, [], {})])
    odd = [chunk for chunk in chunks if chunk.split == "odd"]
    assert 1 < len(odd) < len(chunks)
    with closing(Transitions(store, {"odd": (1, odd)}, Seed(0), 10, 1, shuffle=8)) as sampler:
        batches = [sampler.batch(step, range(10)) for step in range(3)]
    state, following = (np.concatenate([b[name] for b in batches]) for name in ("state", "next"))
    np.testing.assert_array_equal(following - state, [[0, 1]] * 30)
    expected = Counter((n, step) for n in range(1, 20, 2) for step in range(1 + n % 5))
    assert Counter(map(tuple, state.tolist())) == expected


@pytest.mark.parametrize(
    ("rows", "slots"), [(range(10), [0, 1, 2]), (range(4, 7), [1]), (range(3, 5), [0, 1])]
)
def test_a_host_draws_only_the_slots_of_its_rows(rows, slots):
    drawn = []

    class Numbers(Sampler):
        def draw(self, slot, step):
            drawn.append(slot)
            return [sum(self.slot_rows[:slot]) + np.arange(self.slot_rows[slot])]

    assert Numbers(10, 3).batch(0, rows).tolist() == list(rows)
    assert drawn == slots


def test_what_is_fetched_ahead_is_loaded_once_and_its_error_comes_in_turn():
    loaded = []

    def load(key):
        loaded.append(key)
        return 1 / (3 - key)

    with closing(Prefetcher("test")) as ahead:
        assert [ahead.fetch(load, [key, key + 1]) for key in (1, 2, 2)] == [0.5, 1, 1]
        with pytest.raises(ZeroDivisionError):
            ahead.fetch(load, [3])
        assert ahead.fetch(load, [1]) == 0.5
    assert loaded == [1, 2, 3, 1]
