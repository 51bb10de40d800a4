"""Real runs, made cheap: the steps share this process, and the store is in memory."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from sparring.loop.step import perform
from sparring.runtime import supervisor
from sparring.runtime.processes import StepProcesses
from sparring.store.leases import renew
from sparring.store.objects import MissingError, ObjectInfo, Objects, PreconditionError

_PAGE = 1000
_versions = itertools.count()


class Memory(Objects):
    """Counts calls as a bucket would: a listing takes one for each thousand keys."""

    uri = "/in-memory"

    def __init__(self, like: "Memory | None" = None) -> None:
        self.data: dict[str, bytes] = dict(like.data) if like else {}
        self._infos: dict[str, dict[str, ObjectInfo]] = {}
        """By the key's first three parts, so that a listing need not look at every key."""
        self.calls = 0
        for key, data in self.data.items():
            self.put(key, data)
        self.calls = 0

    def read(self, key: str) -> tuple[bytes, str]:
        self.calls += 1
        if key not in self.data:
            raise MissingError(f"{self.location(key)} does not exist.")
        return self.data[key], self._infos[_group(key)][key].version

    def download(self, key: str, path: Path) -> None:
        path.write_bytes(self.read(key)[0])

    def create(self, key: str, data: bytes) -> None:
        self.replace(key, data, "")

    def replace(self, key: str, data: bytes, version: str) -> None:
        if version != (self._infos[_group(key)][key].version if key in self.data else ""):
            self.calls += 1
            raise PreconditionError(f"Another writer of {self.location(key)} was first.")
        self.put(key, data)

    def put(self, key: str, data: bytes) -> None:
        self.calls += 1
        self.data[key] = data
        info = ObjectInfo(key, len(data), str(next(_versions)), time.time())
        self._infos.setdefault(_group(key), {})[key] = info

    def delete(self, key: str) -> None:
        self.calls += 1
        if self.data.pop(key, None) is not None:
            del self._infos[_group(key)][key]

    def list(self, prefix: str = "") -> Iterator[ObjectInfo]:
        groups = [self._infos.get(_group(prefix), {})]
        if prefix.count("/") < 3:
            groups = [infos for name, infos in self._infos.items() if name.startswith(prefix)]
        found = [info for infos in groups for key, info in infos.items() if key.startswith(prefix)]
        self.calls += max(math.ceil(len(found) / _PAGE), 1)
        return iter(sorted(found, key=lambda info: info.key))

    def folders(self, prefix: str = "") -> Iterator[str]:
        below = (key.removeprefix(prefix) for key in self.data if key.startswith(prefix))
        names = sorted({key.partition("/")[0] for key in below if "/" in key})
        self.calls += 1 + len(names)
        return iter(names)


def _group(key: str) -> str:
    return "/".join(key.split("/", 3)[:3])


@contextmanager
def using(objects: Memory) -> Iterator[Memory]:
    """Within it, every store is this one, and `sparring.run` starts no process."""

    def run_inline(
        self: supervisor.Supervisor, chains: Iterable[supervisor.Chain], *_, **__
    ) -> None:
        for task in itertools.chain.from_iterable(chains):
            self.check(task, task.generation_and_devices)
            renew(task.line, task.run_id, task.title)
            self.check(task, lambda task=task: perform(task))

    with (
        mock.patch("sparring.store.store.open_objects", return_value=objects),
        mock.patch.object(supervisor.Supervisor, "interleave", run_inline),
        mock.patch.object(StepProcesses, "warm_up"),
    ):
        yield objects
