"""Asks `forking.py` for a step and waits for it: `python -I -S THIS FOLDER -m MODULE ...`.

It imports the standard library alone, and so starts in milliseconds.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

STARTED = b"+"


@contextmanager
def address(folder: str) -> Iterator[str]:
    """The socket in a folder, by a short name: an address holds 107 bytes, a TMPDIR may not."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def _request(server: socket.socket, folder: str, arguments: list[str]) -> bool:
    """False if the server is gone, as after a failed import or for lack of memory."""
    try:
        with address(folder) as name:
            server.connect(name)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps(arguments).encode())
        server.shutdown(socket.SHUT_WR)
        return server.recv(1) == STARTED
    except (ConnectionError, FileNotFoundError):
        return False


def main(folder: str, arguments: list[str]) -> int:
    with socket.socket(socket.AF_UNIX) as server:
        if arguments[:1] != ["-m"] or not _request(server, folder, arguments):
            os.execv(sys.executable, [sys.executable, *arguments])
        for number in (signal.SIGINT, signal.SIGTERM):  # The step answers these, and then ends.
            signal.signal(number, signal.SIG_IGN)
        status = server.recv(1)
    return status[0] if status else 128 + signal.SIGKILL


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
