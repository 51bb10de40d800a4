"""Decoding pictures, also as a worker process. A host starts many, so this imports little."""

import io
import signal
import socket
import sys
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import Image

_SENT_TOGETHER = 4
"""A worker sends its pixels after so many pictures, while they are still in the core's cache."""


def decode(files: np.ndarray, out: np.ndarray) -> None:  # [N] bytes, [N, H, W, 3]
    # Opening and loading each file would spend a quarter of the time on its header and on memory.
    size, header = (out.shape[2], out.shape[1]), None
    for row, file in enumerate(files):
        if header is None or not file.startswith(header):
            stream = io.BytesIO(file)
            image = Image.open(stream)
            if (image.format, image.mode, image.size) != ("JPEG", "RGB", size):
                out[row] = image
                continue
            header = file[: stream.tell()]  # up to the pixels, so it holds the size
        # It gives Pillow's pixels, but writes them straight into the batch.
        simplejpeg.decode_jpeg(file, buffer=out[row], strict=False)


def decode_through(worker: socket.socket, files: np.ndarray, out: np.ndarray) -> None:
    """Like `decode`, in two system calls, neither of which holds the interpreter's lock."""
    sizes = np.array([*out.shape, *map(len, files)], np.int64)
    worker.sendall(b"".join([sizes.tobytes(), *files]))
    rest = out.data.cast("B")
    while rest:
        if not (count := worker.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise ConnectionResetError
        rest = rest[count:]


def serve(trainer: socket.socket) -> None:
    """Answers `decode_through` until the other end is closed."""
    requests = trainer.makefile("rb")
    while head := requests.read(4 * 8):
        count, *shape = np.frombuffer(head, np.int64)
        lengths = np.frombuffer(requests.read(count * 8), np.int64)
        files = np.array([requests.read(length) for length in lengths], object)
        out = np.empty((_SENT_TOGETHER, *shape), np.uint8)
        for first in range(0, count, len(out)):
            decode(some := files[first : first + len(out)], out)
            trainer.sendall(out[: len(some)].data)


if __name__ == "__main__":
    # A trainer that is told to stop still needs the batch that it is waiting for.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(ConnectionError):  # The trainer has been killed.
        serve(socket.socket(fileno=int(sys.argv[1])))
