"""Decoding in threads and in processes, against Pillow."""

import io
import signal
from contextlib import closing
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
from PIL import Image

from sparring.common.errors import SparringError
from sparring.methods.goal import decoders
from sparring.methods.goal.decoders import Decoders
from tests.support.rlds import picture_file

SHAPE = (20, 30, 3)
NOISE = np.random.default_rng(0).integers(0, 256, (6, *SHAPE), np.uint8)
THREADS, PROCESSES = 2, 17


@pytest.fixture(scope="module")
def files():
    progressive = io.BytesIO()
    Image.fromarray(NOISE[5]).save(progressive, "JPEG", progressive=True, subsampling=0)
    kinds = ["JPEG", "JPEG", "PNG", "JPEG", "JPEG"]
    return np.array([*map(picture_file, NOISE, kinds), progressive.getvalue()], object)


def opened(files):
    return np.array([Image.open(io.BytesIO(file)) for file in files])


@pytest.mark.parametrize("cores", [THREADS, PROCESSES])
def test_files_decode_as_pillow_opens_them(files, cores, monkeypatch):
    monkeypatch.setattr(decoders, "_PIECE", 7)
    picks, before = np.arange(12).reshape(4, 3) * 5 % 6, set(psutil.Process().children())
    with closing(Decoders(cores)) as pool:
        np.testing.assert_array_equal(
            pool.start(files[picks], SHAPE).result(), opened(files)[picks]
        )
        assert bool(set(psutil.Process().children()) - before) == (cores == PROCESSES)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("cores", "error"),
    [(THREADS, ValueError), (PROCESSES, SparringError)],
    ids=["thread", "process"],
)
def test_a_picture_of_another_size_is_an_error(files, cores, error, capfd):
    wrong = np.array([files[0], picture_file(np.tile(NOISE[0], (2, 1)))], object)
    with closing(Decoders(cores)) as pool, pytest.raises(error) as raised:
        pool.start(wrong, SHAPE).result()
    assert "shape" in f"{raised.value} {capfd.readouterr().err}"


def test_a_worker_outlasts_a_request_to_stop_and_ends_with_its_trainer(files):
    worker, out = decoders._Worker(), np.empty_like(NOISE)
    worker.decode(files, out)
    worker.process.send_signal(signal.SIGTERM)
    worker.decode(files[::-1], out)
    np.testing.assert_array_equal(out[::-1], opened(files))
    worker.socket.close()
    assert worker.process.wait() == 0


def test_a_killed_worker_is_named(files):
    worker = decoders._Worker()
    worker.process.kill()
    with worker.socket, pytest.raises(SparringError, match="lack of memory"):
        worker.decode(files, np.empty_like(NOISE))


def test_memory_is_used_again_but_not_while_a_view_or_a_device_holds_it(files, monkeypatch):
    monkeypatch.setattr(decoders.mmap, "mmap", allocate := mock.Mock(wraps=decoders.mmap.mmap))
    with closing(Decoders(1)) as pool:
        view = pool.start(files, SHAPE).result()[2:]
        placed = jax.device_put(pool.start(files, SHAPE).result())
        for _ in range(20):
            pool.start(files[::-1], SHAPE).result()
    np.testing.assert_array_equal(view, opened(files)[2:])
    np.testing.assert_array_equal(placed, opened(files))
    assert allocate.call_count <= 4  # The thread may still hold the array before the last.
