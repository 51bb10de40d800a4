"""Starts the steps of a local run as forks of one process that has done their imports.

Importing JAX, Flax and Orbax takes seconds, and a run has four steps to a generation. `kfp.local`
still runs each step's own command, with `forking_client.py` in the place of `python3`. Each step
is still a process of its own. Nothing here may compute: JAX's threads would not survive a fork.
"""

import gc
import importlib
import json
import os
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sparring.backends.local import forking_client
from sparring.gc_tuning import collect_less_often

# No method is among them: a user's own may compute as it is imported.
_IMPORTS = (
    "kfp.dsl.executor_main",
    "flax.linen",
    "jax.export",
    "mctx",
    "optax",
    "scipy.linalg",
    "scipy.special",
    "sparring.backends.kubeflow.steps",
    *(f"sparring.loop.stages.{name}" for name in ("ingest", "train", "evaluate", "promote")),
)


@contextmanager
def forking_python() -> Iterator[str]:
    """A shell command that does what `python` does with `-m MODULE ...`, in this environment."""
    if sys.platform != "linux":  # Elsewhere, system libraries do not survive a fork either.
        yield shlex.quote(sys.executable)
        return
    with tempfile.TemporaryDirectory(prefix="sparring-") as private:
        with socket.socket(socket.AF_UNIX) as listener, forking_client.address(private) as address:
            listener.bind(address)
            listener.listen()
            server = subprocess.Popen(
                [sys.executable, "-m", __name__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | {"_KFP_RUNTIME": "true"},  # As in a step's command.
            )
        with server:  # It ends when its input is closed, so also if this process is killed.
            yield shlex.join([sys.executable, "-I", "-S", forking_client.__file__, private])


def _serve(listener: socket.socket) -> list[str]:
    """Returns only in a step's process, with its arguments."""
    children = []
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            children.append(os.fork())
            if children[-1] == 0:
                listener.close()
                return _fork_step(client)
    listener.close()
    for child in children:
        os.waitpid(child, 0)  # So that `time` counts the steps.
    os._exit(0)


def _fork_step(client: socket.socket) -> list[str]:
    """Forks once more, so that somebody can tell the client how the step has ended."""
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile("rb") as request:
        arguments: list[str] = json.loads(request.read())
    client.sendall(forking_client.STARTED)
    if step := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(step, 0)[1])
        with suppress(BrokenPipeError):  # The client was killed, and nobody waits for this.
            client.sendall(bytes([code if code >= 0 else 128 - code]))
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return arguments


def main(descriptor: int) -> None:
    # The steps get these themselves, and the exit handler has yet to start.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for name in _IMPORTS:
        importlib.import_module(name)
    gc.freeze()  # Or each fork's collector would walk, and so copy, all that is imported.
    _, *sys.argv = _serve(socket.socket(fileno=descriptor))
    sys.modules.pop(sys.argv[0], None)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    collect_less_often()
    main(int(sys.argv[1]))
