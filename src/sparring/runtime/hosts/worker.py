"""A worker's side of training on many hosts: joining the others, and leaving without a hang."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import jax

from sparring.common.errors import InputError, SparringError, TerminatedError
from sparring.common.redaction import redact
from sparring.recipe.schema import Recipe
from sparring.runtime.hosts import protocol
from sparring.runtime.hosts.heartbeat import BEATS_PER_GRACE, Listener
from sparring.store.line import Line

_START_SECONDS = 1800  # From a peer's getting a node to its joining: images are large.
_FAIL_TOGETHER_SECONDS = 20
_MESSAGE_BYTES = 2000  # Kubernetes keeps 4,096 bytes of a termination message.
_ABANDONED = "the train step's heartbeat has stopped, so the run was cancelled or lost."


@contextmanager
def joined(recipe: Recipe, line: Line, run_id: str) -> Iterator[Callable[[], bool]]:
    """Joins the other workers, and yields a cheap test for "the launcher is gone: save and exit".

    Enter it before any JAX computation. An exception inside ends the process, with its cause
    reported to the launcher: JAX's own exit would wait for peers that never come.
    """
    watch = _Watch(Listener(line, run_id, recipe.cluster.workers.grace_seconds))
    try:
        watch.start()
        # The launcher gives up on a peer without a node first, since it can name the cause.
        _join(recipe.cluster.placement("train").start_timeout_seconds + _START_SECONDS)
        watch.joined = True
        if jax.process_index() == 0:
            print(protocol.LEADS, file=sys.stderr, flush=True)
        yield watch.abandoned
        jax.distributed.shutdown()
    except TerminatedError as error:
        # Workers read the last beat at different moments, and the first to time out stops all.
        abandoned = watch.abandoned(patience=0.5)
        cause = f"{_ABANDONED} {error}" if abandoned else str(error)
        _wait_for_peers(protocol.SAVE_SECONDS)
        _leave(protocol.ABANDONED if abandoned else protocol.TERMINATED, cause)
    except SparringError as error:
        _wait_for_peers(_FAIL_TOGETHER_SECONDS)
        _leave(protocol.BAD_INPUT if isinstance(error, InputError) else protocol.FAILED, str(error))
    except KeyboardInterrupt:
        _leave(128 + signal.SIGINT, "interrupted.")
    except Exception as error:  # noqa: BLE001 - printed, and passed on to the launcher
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        _leave(protocol.CRASHED, f"{type(error).__name__}: {error}")
    finally:
        watch.done.set()


class _Watch:
    """Listens for the launcher, and ends a worker that was abandoned and cannot save."""

    def __init__(self, listener: Listener) -> None:
        self.joined = False
        self.done = threading.Event()
        self._listener = listener
        self._launcher = os.environ.get(protocol.LAUNCHER)

    def start(self) -> None:
        # Two threads, so that a store that hangs counts as silence.
        for task in (self._listen, self._enforce):
            threading.Thread(target=task, daemon=True).start()

    def abandoned(self, patience: float = 1.0) -> bool:
        if self._launcher is not None and os.getppid() != int(self._launcher):
            return True
        return self._listener.silence() > patience * self._listener.grace

    def _listen(self) -> None:
        while not self.done.is_set():
            self._listener.listen()
            self.done.wait(self._listener.grace / BEATS_PER_GRACE)

    def _enforce(self) -> None:
        wanted = time.monotonic()
        while not self.done.wait(0.5):
            if not self.abandoned():
                wanted = time.monotonic()
            elif not self.joined or time.monotonic() - wanted > protocol.SAVE_SECONDS:
                _leave(protocol.ABANDONED, _ABANDONED)


def _join(seconds: int) -> None:
    try:
        coordinator = os.environ[protocol.COORDINATOR]
        count, index = int(os.environ[protocol.COUNT]), int(os.environ[protocol.INDEX])
    except KeyError as error:
        raise InputError(
            f"{error.args[0]} is not set. Workers are started by the train step: set train.hosts."
        ) from error
    loopback = coordinator.startswith("127.0.0.1:")
    # That service takes SIGTERM away from Python, and the training loop saves on it.
    jax.config.update("jax_enable_preemption_service", False)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if loopback else None,
        initialization_timeout=seconds,
        shutdown_timeout_seconds=protocol.SAVE_SECONDS,
    )
    if loopback:
        _keep_gloo_on_loopback()


def _keep_gloo_on_loopback() -> None:
    """Gloo listens, unauthenticated, on the host name's address.

    JAX has no setting for that, hence its private API. A test checks the addresses of real
    workers' sockets, so it fails if this breaks or stops having an effect.
    """
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    collectives = _jax.make_gloo_tcp_collectives(
        distributed.global_state.client, hostname="127.0.0.1"
    )
    xla_bridge.register_backend_factory(
        "cpu", lambda: xla_bridge.make_cpu_client(collectives), fail_quietly=False
    )


def _wait_for_peers(seconds: float) -> None:
    """The first worker to exit ends them all, and process 0 may still be writing to the store."""
    barrier = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    barrier.start()
    barrier.join(seconds)


def _leave(code: int, cause: str) -> NoReturn:
    try:
        cause = redact(cause)
        if path := os.environ.get(protocol.TERMINATION_MESSAGE):
            Path(path).write_bytes(cause.encode(errors="replace")[:_MESSAGE_BYTES])
        print(f"worker {os.environ.get(protocol.INDEX, '?')}: {cause}", file=sys.stderr, flush=True)
        sys.stdout.flush()
    finally:
        os._exit(code)
