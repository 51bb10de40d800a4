"""What `make run` spends outside real work, with a warm compilation cache.

The same pipeline is run again with next to no games and updates. That run still starts, imports,
traces, loads and saves all that the whole one does, so its time is an upper bound.
"""

import tempfile

from benchmarks.speed.harness import Row
from benchmarks.speed.startup import SPARRING, seconds

NEXT_TO_NOTHING = [
    "collect.episodes=2",
    "train.steps=1",
    "evaluate.pairs=2",
    "evaluate.gate={kind: always, pairs: 2}",
]


def _run(*overrides: str) -> float:
    with tempfile.TemporaryDirectory() as store:
        return seconds(*SPARRING, "run", "go-small", *overrides, "--store", store)


def rows(rounds: int) -> list[Row]:
    _run("generations=1", *NEXT_TO_NOTHING)
    _run("generations=1")
    pairs = [(_run(*NEXT_TO_NOTHING), _run()) for _ in range(rounds)]
    idle, whole = map(list, zip(*pairs, strict=True))
    return [Row("Seconds of `make run` outside real work, and in all", idle, whole)]
