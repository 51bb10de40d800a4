"""The launcher's heartbeat, by which workers tell a cancelled run from a preempted launcher."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparring.common.errors import StoreError
from sparring.store.line import Line
from sparring.store.objects import MissingError
from sparring.store.records.checksummed_json import Document, seal, unseal
from sparring.store.records.manifests import timestamp
from sparring.store.store import LINES

BEATS_PER_GRACE = 10

log = logging.getLogger(__name__)


class Heartbeat(Document):
    run_id: str
    written: str
    """For people. Workers look only for a change, so that no two clocks have to agree."""
    beat: str
    grace_seconds: float
    """The launcher's setting, which may be newer than the one in the generation's plan."""


def heartbeat_key(line: Line, generation: int) -> str:
    return LINES + line.id(generation, "heartbeat")


@contextmanager
def beating(line: Line, generation: int, run_id: str, grace: float) -> Iterator[None]:
    """Rewrites the heartbeat from a thread, and removes it afterwards."""
    objects, key = line.store.objects, heartbeat_key(line, generation)
    done = threading.Event()

    def beat() -> None:
        heartbeat = Heartbeat(
            run_id=run_id, written=timestamp(), beat=uuid.uuid4().hex, grace_seconds=grace
        )
        objects.put(key, seal(heartbeat))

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
        try:
            objects.delete(key)
        except StoreError as error:
            log.warning("Could not remove the heartbeat: %s", error)


class Listener:
    """Measures, on its own clock, how long the heartbeat has not changed."""

    def __init__(
        self, line: Line, generation: int, grace: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.grace = grace
        self._objects = line.store.objects
        self._key = heartbeat_key(line, generation)
        self._clock = clock
        self._last: str | None = None
        self._heard = clock()

    def listen(self) -> None:
        try:
            data, _ = self._objects.read(self._key)
            heartbeat = unseal(data, Heartbeat, self._objects.location(self._key))
        except MissingError:
            return
        except StoreError as error:
            log.warning("Could not read the heartbeat: %s", error)
            return
        if heartbeat.beat != self._last:
            self._last, self._heard = heartbeat.beat, self._clock()
            self.grace = heartbeat.grace_seconds

    def silence(self) -> float:
        return self._clock() - self._heard
