"""`sparring serve` under load: its rate beside a constant answer, and changes of champion.

python -m benchmarks.serving [RECIPE [KEY=VALUE]...] [--seconds 3] [--kserve PYTHON]
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
import requests
from aiohttp import web

import sparring
from benchmarks import tables
from sparring.serving.run import listen
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.upkeep import history

CHANGES, ROUNDS, CONNECTIONS = 20, 3, 64
_CORES = sorted(os.sched_getaffinity(0))


class Load(asyncio.Protocol):
    """One connection that asks again as soon as it is answered. A library's client would be
    slower than the server, and so would measure itself."""

    def __init__(self, request: bytes, seen: Counter[Any], versions: list[bytes]) -> None:
        self.request, self.seen, self.versions, self.buffer = request, seen, versions, b""
        self.wanted, self.closed = True, asyncio.get_running_loop().create_future()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.write(self.request)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, whole, body = self.buffer.partition(b"\r\n\r\n")
        if whole and len(body) >= int(head.partition(b"Content-Length:")[2].split()[0]):
            self.buffer = b""
            self.seen["answered" if head.startswith(b"HTTP/1.1 200") else "failed"] += 1
            self.versions[:] = [body.partition(b'"model_version":"')[2].partition(b'"')[0]]
            if self.wanted:
                self.transport.write(self.request)
            else:
                self.closed.set_result(None)
                self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.closed.done():
            self.seen["failed"] += 1
            self.closed.set_result(None)


async def under_load(
    url: str, body: bytes, connections: int, meanwhile: Callable[[list[bytes]], Any]
) -> tuple[Counter[Any], Any]:
    """Counts the answers while `meanwhile`, which is shown the newest version, runs in a thread."""
    parts, seen, versions = urlsplit(url), Counter[Any](), [b""]
    head = f"POST {parts.path}/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    loads = [Load(head.encode() + body, seen, versions) for _ in range(connections)]
    for load in loads:
        await asyncio.get_running_loop().create_connection(
            lambda load=load: load, parts.hostname, parts.port
        )
    result = await asyncio.to_thread(meanwhile, versions)
    for load in loads:
        load.wanted = False
    await asyncio.wait_for(asyncio.gather(*(load.closed for load in loads)), 60)
    return seen, result


@contextmanager
def started(*arguments: str) -> Iterator[tuple[str, psutil.Process]]:
    """On the first core, while the load comes from the last."""
    os.sched_setaffinity(0, _CORES[:1])
    with subprocess.Popen([sys.executable, "-m", *arguments], stdout=subprocess.PIPE) as process:
        os.sched_setaffinity(0, _CORES[-1:])
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1].decode(), psutil.Process(process.pid)
        finally:
            process.terminate()


def constant_server(answer: bytes) -> None:
    async def infer(request: web.Request) -> web.Response:
        await request.read()
        return web.Response(body=answer, content_type="application/json")

    app, listener = web.Application(), socket.create_server(("127.0.0.1", 0))
    app.router.add_post("/v2/models/{name}/infer", infer)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v2/models/constant"
    listen(app, listener, lambda: print(url, flush=True))


def one_observation(url: str) -> bytes:
    inputs = [
        each | {"shape": [1, *each["shape"][1:]], "data": [value] * int(np.prod(each["shape"][1:]))}
        for each in requests.get(url).json()["inputs"]
        if each["name"].startswith("observation")
        for value in [0.123456789 if each["datatype"].startswith("FP") else 1]
    ]
    return json.dumps({"inputs": inputs}).encode()


def rate(
    url: str, process: psutil.Process, body: bytes, connections: int, seconds: float
) -> tuple[float, float]:
    """Answers in a second of the clock, and of the server's processor time."""
    began, used = time.monotonic(), sum(process.cpu_times()[:2])
    seen, _ = asyncio.run(under_load(url, body, connections, lambda _: time.sleep(seconds)))
    assert not seen["failed"], seen
    spent = time.monotonic() - began, sum(process.cpu_times()[:2]) - used
    return seen["answered"] / spent[0], seen["answered"] / spent[1]


def change_champions(line: Line, versions: list[bytes]) -> list[float]:
    """Promotions and rollbacks, among more generations than the server keeps loaded."""
    delays = []
    for change in range(CHANGES):
        if change % 4 == 3:
            registry, _ = history.rollback(line, "benchmark")
        else:
            registry, _ = history.promote(line, change % line.registry().latest + 1, "benchmark")
        began = time.monotonic()
        while versions != [str(registry.champion).encode()]:
            assert time.monotonic() - began < 60, "the server did not follow"
            time.sleep(0.005)
        delays.append(time.monotonic() - began)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="*", default=["memory-cartpole", "model.kind=none"])
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement")
    parser.add_argument("--kserve", help="a Python that has kserve, whose client is then tried")
    parser.add_argument("--constant", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.constant:
        constant_server(Path(options.constant).read_bytes())
        return
    with tempfile.TemporaryDirectory() as store:
        name, *overrides = options.recipe
        rejected = ["generations=7", "evaluate.floors=[{score: return, at_least: 1e9}]"]
        recipe = sparring.load_recipe(name, [*overrides, *rejected], smoke=True)
        sparring.run(recipe, store)
        history.promote(Line(Store.open(store), recipe.name), recipe.generations, "benchmark")
        with started("sparring", "serve", recipe.name, "--store", store, "--port=0") as ours:
            if options.kserve:
                client = Path(__file__).with_name("kserve_client.py")
                subprocess.run([options.kserve, "-P", client, ours[0]], check=True)
            measure(Line(Store.open(store), recipe.name), ours, options.seconds)


def measure(line: Line, ours: tuple[str, psutil.Process], seconds: float) -> None:
    body, answer = one_observation(ours[0]), Path(line.store.uri, "answer.json")
    answer.write_bytes(requests.post(f"{ours[0]}/infer", body).content)
    with started("benchmarks.serving", "--constant", str(answer)) as constant:
        tables.header("connections", "per second of", "Sparring", "constant answer", "ratio")
        for connections in (1, 8, CONNECTIONS):
            rounds = [
                [rate(*each, body, connections, seconds) for each in (ours, constant)]
                for _ in range(ROUNDS)
            ]
            for unit, (a, b) in zip(("clock", "processor"), np.median(rounds, 0).T, strict=True):
                tables.row(connections, unit, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.2f}")
    seen, delays = asyncio.run(
        under_load(ours[0], body, CONNECTIONS, lambda newest: change_champions(line, newest))
    )
    print(
        f"\n{len(delays)} changes of champion: {seen['failed']} of {seen.total():,} requests "
        f"failed. They showed after {statistics.median(delays):.2f} s, at most {max(delays):.2f} s."
    )
    sys.exit(bool(seen["failed"]))


if __name__ == "__main__":
    main()
