"""`sparring serve` with a `production` section: its rate, and its log across restarts.

python -m benchmarks.serving_log [--seconds 0.1] [--rounds 60] [--restarts 3]
"""

import argparse
import asyncio
import itertools
import json
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import requests

import sparring
from benchmarks import tables
from benchmarks.serving import CONNECTIONS, one_observation, started, under_load
from sparring.common import clock
from sparring.recipe.sections.production import Production
from sparring.store.decisions.head import read
from sparring.store.decisions.in_force import put_in_force
from sparring.store.decisions.joining import settle
from sparring.store.decisions.rows import decision_id
from sparring.store.decisions.writer import FLUSH_SECONDS
from sparring.store.line import Line
from sparring.store.records.manifests import timestamp
from sparring.store.records.registry import Canary
from sparring.store.store import Store
from sparring.store.upkeep import history

TASKS = {"discrete": "CartPole-v1", "continuous": "Pendulum-v1"}
LEAST_SHARE, REPLICAS, CLIENTS = 0.8, 3, 6
CASES = ("plain", "episode", "canary")
EPISODE = {"name": "episode", "datatype": "BYTES", "shape": [1], "data": ["visit-0123456789"]}


def lines(folder: Path, task: str) -> tuple[Line, Line]:
    """One champion in two stores, of which the second has a `production` section."""
    recipe = sparring.load_recipe({"name": "a", "method": "ppo", "env": {"id": task}}, smoke=True)
    sparring.run(recipe, str(folder / "plain"))
    plain = Line(Store.open(str(folder / "plain")), recipe.name)
    if not plain.registry().champion:
        history.promote(plain, 1, "benchmark")
    logged = Line(Store.open(str(shutil.copytree(folder / "plain", folder / "log"))), recipe.name)
    put_in_force(logged, recipe.model_copy(update={"production": Production(explore=0.2)}), None)
    return plain, logged


def server(line: Line) -> Any:
    return started("sparring", "serve", line.name, "--store", line.store.uri, "--port=0")


def start_canary(line: Line) -> None:
    queued = {"next_canary": Canary(generation=0, share=0.1)}
    line.update(lambda now: now.model_copy(update=queued).trying_next("benchmark", timestamp()))
    time.sleep(5)


def rates(kind: str, plain: Line, logged: Line, options: argparse.Namespace) -> list[float]:
    """The servers take short turns, so that both meet the same load from other programs."""
    shares = []
    with server(plain) as without, server(logged) as logging:
        body, both = one_observation(without[0]), (without, logging)
        named = json.dumps({"inputs": [*json.loads(body)["inputs"], EPISODE]}).encode()
        for case, connections in itertools.product(CASES, (1, CONNECTIONS)):
            bodies = body, named if case == "episode" else body
            if case == "canary" and not logged.registry().canary:
                start_canary(logged)
            answered, before = np.zeros(2), [sum(process.cpu_times()[:2]) for _, process in both]
            for _, which in itertools.product(range(options.rounds), range(2)):
                turn = under_load(
                    both[which][0],
                    bodies[which],
                    connections,
                    lambda _: time.sleep(options.seconds),
                )
                seen, _ = asyncio.run(turn)
                assert not seen["failed"], seen
                answered[which] += seen["answered"]
            time.sleep(FLUSH_SECONDS + 1)  # Storing the last decisions counts too.
            spent = np.subtract([sum(process.cpu_times()[:2]) for _, process in both], before)
            first, second = answered / spent
            shares.append(second / first)
            figures = f"{first:,.0f}", f"{second:,.0f}", f"{shares[-1]:.0%}"
            tables.row(kind, case, connections, *figures)
    return shares


def client(urls: list[str], body: bytes, over: threading.Event) -> tuple[list[str], int]:
    """Asks the replicas in turn, and sends each reward to the next. It counts its retries."""
    answered, retries, turns = [], 0, itertools.cycle(range(len(urls)))

    def post(route: str, data: bytes) -> Any:
        nonlocal retries
        while True:
            try:
                answer = session.post(f"{urls[next(turns)]}/{route}", data, timeout=120)
            except requests.ConnectionError:
                retries += 1
            else:
                answer.raise_for_status()
                return answer.json()

    with requests.Session() as session:
        while not over.is_set():
            outputs = {each["name"]: each["data"] for each in post("infer", body)["outputs"]}
            answered += outputs["decision"]
            post("rewards", json.dumps([{"decision": answered[-1], "reward": 1}]).encode())
    return answered, retries


def restarts(line: Line, count: int) -> bool:
    stacks, over = [ExitStack() for _ in range(REPLICAS)], threading.Event()
    with ExitStack() as whole, ThreadPoolExecutor(CLIENTS) as pool:
        urls = [whole.enter_context(stack).enter_context(server(line))[0] for stack in stacks]
        body = one_observation(urls[0])
        clients = [pool.submit(client, urls, body, over) for _ in range(CLIENTS)]
        try:
            for turn in range(count):
                time.sleep(1)
                stacks[turn % REPLICAS].close()
                urls[turn % REPLICAS] = stacks[turn % REPLICAS].enter_context(server(line))[0]
        finally:
            over.set()
        results = [each.result() for each in clients]
    answered = Counter(decision for decisions, _ in results for decision in decisions)
    clock.set_to(time.time() + 7200)
    settle(line, 3600, 0)
    rows = [row for page in read(line) for row in page[["time", "serial", "reward"]].tolist()]
    logged = Counter(decision_id(made, serial) for made, serial, _ in rows)
    rewarded = sum(reward == 1 for *_, reward in rows)
    print(
        f"\n{count} restarts among {REPLICAS} replicas: {answered.total():,} decisions answered, "
        f"{(answered - logged).total()} not in the log, {(logged - answered).total()} in it twice "
        f"or unanswered, {rewarded:,} with their reward. {sum(n for _, n in results):,} requests "
        "found their replica stopped, and went to the next."
    )
    return answered == logged and len(logged) == len(rows) == rewarded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.1, help="of a server's turn")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--restarts", type=int, default=3)
    options, shares = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        made = {kind: lines(Path(folder, kind), task) for kind, task in TASKS.items()}
        unused = shutil.copytree(made["discrete"][1].store.uri, Path(folder, "restarts"))
        print("Requests for each second of the server's processor time:\n")
        tables.header("actions", "case", "connections", "without the log", "with it", "share kept")
        for kind, pair in made.items():
            shares += rates(kind, *pair, options)
        line = Line(Store.open(str(unused)), made["discrete"][1].name)
        is_whole = not options.restarts or restarts(line, options.restarts)
    sys.exit(not (is_whole and min(shares) >= LEAST_SHARE))


if __name__ == "__main__":
    main()
