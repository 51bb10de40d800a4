"""Workers as processes of this machine, on its CPU: a rehearsal of a cluster."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from sparring.common.errors import SparringError, TerminatedError
from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.protocol import SAVE_SECONDS, Exit
from sparring.runtime.processes import Process

_POLL_SECONDS = 0.05
_PEERS_SECONDS = 2


def run_processes(command: list[str], count: int, stop: Callable[[], bool]) -> None:
    """Runs `count` workers to their end. Once `stop()` is true, they are told to save and exit."""
    shared = {
        protocol.COORDINATOR: f"127.0.0.1:{_free_port()}",
        protocol.COUNT: str(count),
        protocol.LAUNCHER: str(os.getpid()),
        # Processes cannot divide one machine's accelerators without being told how.
        "JAX_PLATFORMS": "cpu",
    }
    workers: list[Process] = []
    with tempfile.TemporaryDirectory(prefix="sparring-workers-") as folder:
        notes = [Path(folder, str(index)) for index in range(count)]
        try:
            for index, note in enumerate(notes):
                note.touch()
                own = {protocol.INDEX: str(index), protocol.TERMINATION_MESSAGE: str(note)}
                workers.append(_start(command, os.environ | shared | own))
            codes = _wait(workers, stop)
        finally:
            for worker in workers:
                worker.end()
        failed = [
            Exit(index, code, notes[index].read_text(errors="replace"))
            for index, code in codes.items()
            if code
        ]
    if failed:
        raise protocol.root_cause(failed)
    if len(codes) < count:
        raise TerminatedError(f"The workers were told to stop, and had not in {SAVE_SECONDS} s.")


def _start(command: list[str], environment: dict[str, str]) -> Process:
    # gRPC would send even a loopback connection through a proxy.
    if any(name.lower() in ("http_proxy", "https_proxy") for name in environment):
        environment = environment | {"no_grpc_proxy": "127.0.0.1"}
    try:
        # Workers stay in the step's process group, which its supervisor ends.
        return Process(command, group=None, env=environment, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise SparringError(f"Could not start the worker {command[0]}: {error}") from error


def _wait(workers: list[Process], stop: Callable[[], bool]) -> dict[int, int]:
    """Exit codes by worker, in the order of their ends, without those that ran out of time."""
    codes: dict[int, int] = {}
    deadline = float("inf")
    told = False
    while len(codes) < len(workers) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if stop() and not told:
            told = True
            deadline = min(deadline, time.monotonic() + SAVE_SECONDS)
            for worker in workers:
                worker.terminate()
        for index, worker in enumerate(workers):
            if index not in codes and (code := worker.poll()) is not None:
                codes[index] = code if code >= 0 else 128 - code
                if code:
                    # Workers that save leave together. Any others would wait for this one in vain.
                    deadline = min(deadline, time.monotonic() + _PEERS_SECONDS)
    return codes


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
