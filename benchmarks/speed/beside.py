"""Time this checkout beside another, which has its own .venv, and not beside the peers.

It adds the measure `smoke`. `strength` runs only if named: it plays against a peer, and its result
follows from the bits. Compiled programs stay in the user's cache, so a second run starts sooner.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.harness import Row, cores
from benchmarks.speed.overhead import NEXT_TO_NOTHING
from benchmarks.speed.startup import COMMANDS, seconds
from sparring.common.user_cache import compilation_cache

PYTHON = Path(".venv/bin/python")
_HERE = Path(__file__).resolve().parents[2]
_USUAL = ("smoke", "startup", "overhead", "ppo", "selfplay", "learning")


def rows(other: Path, measures: list[str], rounds: int) -> Iterator[Row]:
    def in_turns(measure: str, take: Callable[[Path, int], float], repeats: int = 1) -> Row:
        """`take` gets a checkout and a seed. The side that goes first alternates."""
        row = Row(measure, [], [])
        for turn in range(rounds * repeats):
            for checkout, figures in [(_HERE, row.ours), (other, row.peer)][:: (-1) ** turn]:
                figures.append(take(checkout, turn + 1))
        return row

    def warm_runs(measure: str, arguments: list[str], repeats: int) -> Row:
        for checkout in (_HERE, other):
            _run(checkout, *arguments, "generations=1")
        return in_turns(measure, lambda checkout, _: _run(checkout, *arguments), repeats)

    for name in measures or _USUAL:
        if name == "smoke":
            yield warm_runs("Seconds of `sparring run go-small --smoke`", ["--smoke"], 3)
        elif name == "overhead":
            yield warm_runs("Seconds of `make run` outside real work", NEXT_TO_NOTHING, 1)
        elif name == "startup":
            with tempfile.TemporaryDirectory() as store:
                # The other checkout writes it: of the two, that is likelier to be the older.
                _sparring(other, "run", "go-small", "--smoke", "--store", store)
                for command in COMMANDS:
                    given = [*command, *["--store", store] * (len(command) > 1)]
                    measure = f"Seconds for `sparring {command[0]}`"
                    yield in_turns(measure, lambda c, _, given=given: _sparring(c, *given), 9)
        elif name == "ppo":
            for count in (4, 64):
                take = partial(_call, "ppo", f"ours({count})['steps_per_s']")
                yield in_turns(f"PPO steps a second, {count} environments", take)
        elif name == "selfplay":
            take = partial(_call, name, "collect_stage(seed)['moves_per_s']")
            yield in_turns("Searched moves a second", take)
        elif name == "learning":
            take = partial(_call, name, "ours(seed)['seconds']", on=cores()[:1])
            yield in_turns("Seconds until the raw policy beats `random` on 7×7", take)
        else:
            won = ([sum(_call(name, f"match({rounds})[0]", c, 0))] for c in (_HERE, other))
            yield Row("Games won against mctx's search", *won)


def _sparring(checkout: Path, *arguments: str) -> float:
    return seconds(str(checkout / PYTHON), "-m", "sparring", *arguments)


def _run(checkout: Path, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as store:
        return _sparring(checkout, "run", "go-small", *arguments, "--store", store)


def _call(
    module: str, expression: str, checkout: Path, seed: int, on: list[int] | None = None
) -> Any:
    """Runs a checkout's own benchmark, which knows where that checkout keeps its stages."""
    code = (
        f"import json, os; os.sched_setaffinity(0, {on or cores()}); seed = {seed}\n"
        f"from benchmarks.speed import {module}; print(json.dumps({module}.{expression}))"
    )
    environment = os.environ | compilation_cache()
    printed = subprocess.check_output(
        [checkout / PYTHON, "-c", code], cwd=checkout, env=environment
    )
    return json.loads(printed.splitlines()[-1])
