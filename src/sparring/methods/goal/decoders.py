"""Decoding batches of pictures on many cores, into memory that is used again."""

import math
import mmap
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from sparring.common.errors import SparringError
from sparring.methods.goal import decoder
from sparring.methods.goal.signature import Shape
from sparring.recipe.batch_checks import core_count

_PIECE = 128
"""A core decodes this many pictures in one go."""
_CORES_FOR_A_CHIP = 16
_MOST_THREADS = 16
"""A thread takes the interpreter's lock for each picture, so more cores than this get processes."""


def decoding_cores() -> int:
    chips = 1 if jax.default_backend() == "cpu" else jax.local_device_count()
    return min(core_count(), _CORES_FOR_A_CHIP * chips)


class Decoding(NamedTuple):
    pixels: np.ndarray
    pieces: list[Future[None]]

    def result(self) -> np.ndarray:
        # The last piece usually ends last, so this order waits only once.
        for piece in reversed(self.pieces):
            piece.result()
        return self.pixels


class Decoders:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._threads = ThreadPoolExecutor(cores, "decode")
        self._decode = decoder.decode if cores <= _MOST_THREADS else self._in_a_process
        self._workers: dict[int, _Worker] = {}
        self._spare: dict[int, list[mmap.mmap]] = defaultdict(list)

    def start(self, files: np.ndarray, shape: Shape) -> Decoding:  # [...] bytes
        out, each = self._borrow((files.size, *shape)), files.ravel()
        pieces = [
            self._threads.submit(self._decode, each[at : at + _PIECE], out[at : at + _PIECE])
            for at in range(0, len(each), _PIECE)
        ]
        return Decoding(out.reshape(*files.shape, *shape), pieces)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            worker.process.kill()
        for worker in self._workers.values():
            worker.process.wait()
            worker.socket.close()
        self._spare.clear()

    def _borrow(self, shape: Shape) -> np.ndarray:
        """An array whose memory comes back once nothing refers to it, or to a view of it.

        JAX refers to an array for as long as a device reads it. Fresh memory would cost a fault
        for each page, and memory that starts on a page is not copied for a CPU device.
        """
        spare = self._spare[size := math.prod(shape)]
        memory = spare.pop() if spare else mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        lent = np.frombuffer(memory, np.uint8)
        weakref.finalize(lent, spare.append, memory)
        return lent.reshape(shape)

    def _in_a_process(self, files: np.ndarray, out: np.ndarray) -> None:
        if (thread := threading.get_ident()) not in self._workers:
            self._workers[thread] = _Worker()
        self._workers[thread].decode(files, out)


class _Worker:
    """A process that decodes for one thread. It ends by itself if this process is killed."""

    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            for end in (self.socket, theirs):
                end.setblocking(True)  # A user's module may have set a default time-out.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", decoder.__name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Else NumPy starts one a core.
                process_group=0,  # Ctrl-C is for the trainer.
            )

    def decode(self, files: np.ndarray, out: np.ndarray) -> None:
        try:
            decoder.decode_through(self.socket, files, out)
        except ConnectionError as error:
            status = self.process.wait()
            hint = ", perhaps for lack of memory" if status < 0 else "; its log is above"
            raise SparringError(
                f"A process that decodes pictures ended with status {status}{hint}."
            ) from error
