"""Writing chunks on threads."""

import threading
from dataclasses import dataclass

import pytest

from sparring.experience.chunks import Chunk, ChunkWriter
from sparring.loop.run import provenance
from sparring.store.store import Store
from tests.support.loop import tiny_go


class OneCall:
    """An episode is a function that gives the chunk's bytes."""

    def add(self, episode):
        self.episode = episode
        return True

    def encode(self):
        return self.episode(), {}


@dataclass(frozen=True)
class Bytes(Chunk):
    encoder = OneCall

    def decode(self, data):
        return data


def test_the_caller_goes_on_and_the_index_keeps_the_order_of_the_chunks(tmp_path):
    store, second_is_done = Store.open(str(tmp_path)), threading.Event()
    writer = ChunkWriter(Bytes, out := store.attempt("line/datasets/own"), threads=2)
    writer.add(lambda: b"first" * second_is_done.wait(60))
    writer.add(lambda: second_is_done.set() or b"second")
    writer.add(lambda: b"third")
    writer.close()
    manifest = out.commit(provenance(tiny_go(), "run"), "ingest", None, [], {})
    chunks = Bytes.listed(store, [manifest])
    assert [chunk.read(store) for chunk in chunks] == [b"first", b"second", b"third"]


def test_a_failure_on_a_thread_reaches_the_caller_and_no_index_is_written(tmp_path):
    writer = ChunkWriter(Bytes, Store.open(str(tmp_path)).attempt("line/datasets/own"), threads=2)

    def write():
        writer.add(lambda: 1 / 0)
        writer.close()

    with pytest.raises(ZeroDivisionError):
        write()
    assert not list(tmp_path.rglob(Bytes.index_blob))
