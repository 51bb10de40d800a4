"""The launcher's beat in the run's lease. By it, workers tell a cancelled run from a retry."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparring.common.errors import StoreError
from sparring.store.leases import Beat, amend, find_lease
from sparring.store.line import Line

BEATS_PER_GRACE = 10

log = logging.getLogger(__name__)


@contextmanager
def beating(line: Line, run_id: str, grace: float) -> Iterator[None]:
    """Changes the beat from a thread. The step's supervisor sees to it that the lease exists."""
    done = threading.Event()

    def beat() -> None:
        amend(line, run_id, lambda _: {"beat": Beat(token=uuid.uuid4().hex, grace_seconds=grace)})

    def keep_beating() -> None:
        while not done.wait(grace / BEATS_PER_GRACE):
            try:
                beat()
            except StoreError as error:
                log.warning("Could not write the heartbeat: %s", error)

    beat()  # A store that cannot be written fails the step before any host is taken.
    thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Listener:
    """Measures, on its own clock, how long the beat has not changed."""

    def __init__(
        self, line: Line, run_id: str, grace: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.grace = grace
        self._line, self._run_id, self._clock = line, run_id, clock
        self._last: Beat | None = None
        self._heard = clock()

    def listen(self) -> None:
        try:
            lease = find_lease(self._line, self._run_id)
        except StoreError as error:
            log.warning("Could not read the heartbeat: %s", error)
            return
        if lease and lease.beat and lease.beat != self._last:
            self._last, self._heard = lease.beat, self._clock()
            self.grace = lease.beat.grace_seconds

    def silence(self) -> float:
        return self._clock() - self._heard
