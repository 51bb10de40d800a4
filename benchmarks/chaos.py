"""Kills every stage and upkeep command at seeded moments, and compares with an unbroken line.

python -m benchmarks.chaos [--kills 300] [--seed 0] [--s3]

The commands are the real ones, forked from this process; the method is `benchmarks.tiny`. With
--s3 the line lies in a MinIO on loopback, and every second request fails.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks import faults, tiny
from sparring import cli
from sparring.loop.generation import open_generation
from sparring.loop.stages.ingest import begin
from sparring.recipe.loading import load_recipe
from sparring.store.generations import read_rows
from sparring.store.line import Line
from sparring.store.store import Store, blob_key, manifest_key
from sparring.store.upkeep.verify import verify

STAGES = ("ingest", "collect", "train", "evaluate", "promote", "report")
UPKEEP = ("pin", "unpin", "approve", "rollback", "promote-by-hand", "prune", "abandon", "repair")
_STORY = (
    *("run", "pin", "run", "unpin", "approve", "run", "rollback", "promote-by-hand"),
    *("abandon", "run", "repair", "prune"),
)
_WARM = ("sparring.backends.local.runner", "sparring.loop.stages.report", "scipy.sparse.linalg")

Kill = dict[str, Any]


class Subject:
    def __init__(self, folder: Path, store: str) -> None:
        self._folder, self.store = folder, store
        self.requests: Counter[str] = Counter()

    @property
    def line(self) -> Line:
        return Line(Store.open(self.store), "tiny")

    def command(self, action: str, words: list[str], kill: Kill | None, seed: int) -> bool:
        """Returns whether it was killed. `moments` then has each stage's count."""
        trace = Path(tempfile.mkdtemp(dir=self._folder), "trace")
        trace.write_text(f"{action} ")
        settings = {"trace": str(trace), "kill": kill, "seed": seed}
        process = multiprocessing.get_context("fork").Process(
            target=_be_the_command, args=([*words, "--store", self.store], settings)
        )
        process.start()
        try:
            deadline = time.monotonic() + 600
            # The steps of a command that was killed must end by themselves.
            while process.is_alive() or faults.members(process.pid):
                if time.monotonic() > deadline:
                    raise RuntimeError(f"`{action}` has left processes behind, after {kill}.")
                process.join(1) if process.is_alive() else time.sleep(0.02)
        finally:
            faults.send(faults.members(process.pid), signal.SIGKILL)
        killed = trace.with_suffix(".killed").exists()
        if process.exitcode and not killed:
            raise RuntimeError(f"`{action}` has failed:\n{trace.with_suffix('.log').read_text()}")
        parts = (part.rpartition(" ") for part in trace.read_text().split("\n"))
        self.moments = {stage: len(dots) for stage, _, dots in parts}
        if (requests := trace.with_suffix(".requests")).exists():
            self.requests.update(requests.read_text())
        return killed

    def prepare(self, action: str) -> tuple[list[str], Callable[[], bool]]:
        """The command's words, and how a person would tell that it need not be given again."""
        line, recipe = self.line, str(self._folder / "recipe.yaml")
        before = line.find_registry()
        following = before.latest + 1 if before else 1
        if action == "run":
            return ["run", recipe], lambda: line.store.has(line.id(following, "promote"))
        if action == "abandon":
            open_generation(begin(load_recipe(recipe), self.store, "given-up"), 0)
            return [action, "tiny"], lambda: line.registry().latest == following
        if action == "rollback":
            return [action, "tiny"], lambda: line.registry().rollbacks() > before.rollbacks()
        if action == "repair":
            head = line.manifest(before.head, "train")
            line.store.objects.put(blob_key(head.id, head.blobs["files/hash"]), b"altered")
            for step in ("plan", "collect-0001", "train"):
                line.store.objects.delete(manifest_key(line.id(before.latest - 3, step)))
            line.store.objects.delete(line.registry_key)
        words = {
            "promote-by-hand": ["promote", "tiny@latest"],
            "approve": ["approve", "tiny@latest"],
            "prune": ["prune", "tiny", "--keep", "1", "--yes"],
            "repair": ["repair", "tiny", "--yes"],
        }
        return words.get(action, [action, "tiny"]), lambda: False

    def verify(self) -> None:
        if any(self.line.store.objects.list("lines/")) and (found := verify(self.line).problems):
            raise RuntimeError(f"verify has failed: {found}")

    def state(self) -> tuple[object, ...]:
        line = self.line
        registry = line.registry()
        rows = [(row.params_sha256, row.state) for row in read_rows(line, registry)]
        history = [(event.action, event.champion) for event in registry.history]
        return rows, history, registry.head, registry.pinned


def _be_the_command(words: list[str], settings: dict[str, Any]) -> None:
    os.setsid()
    log = os.open(Path(settings["trace"]).with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ[faults.VARIABLE] = json.dumps(settings)
    faults.install()
    sys.argv = ["sparring", *words]
    cli.main()


def survive(folder: Path, store: str, seed: int) -> Iterator[tuple[list[Kill], Subject]]:
    """After each act of an endless story: its kills. Raises as soon as the two lines differ."""
    (data := folder / "sources").mkdir()
    settings = {"data": {"sources": [str(data)]}, "retention": {"keep_generations": 6}}
    gate = {"evaluate": {"gate": {"kind": "always"}}}
    (folder / "recipe.yaml").write_text(json.dumps(tiny.SETTINGS | settings | gate))
    for name in _WARM:
        import_module(name)
    unbroken, broken = Subject(folder, str(folder / "unbroken")), Subject(folder, store)
    draw = random.Random(seed)
    for act, action in enumerate(itertools.cycle(_STORY)):
        for name in "abc" * (action == "run"):
            (data / f"{act}{name}").write_bytes(draw.randbytes(100))
        unbroken.command(action, unbroken.prepare(action)[0], None, 0)
        words, is_done = broken.prepare(action)
        kills = []
        for stage in [*(STAGES if action == "run" else [action] * 3), None]:
            kill = stage and {
                "stage": stage,
                "moment": draw.randrange(unbroken.moments[stage]),
                "signal": draw.choice([signal.SIGKILL, signal.SIGTERM]),
                "victim": draw.choice(["itself", "command", "everything"]),
            }
            killed = broken.command(action, words, kill, draw.randrange(2**32))
            kills += [kill] * killed
            if action != "repair" or not killed:
                broken.verify()
            if not killed or is_done():
                break
        if broken.state() != unbroken.state():
            raise RuntimeError(f"After {kills}:\n{broken.state()}\n{unbroken.state()}")
        yield kills, broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--s3", action="store_true")
    options, hits = parser.parse_args(), Counter[tuple[str, int]]()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sparring-chaos-")))
        os.environ["XDG_CACHE_HOME"], store = str(folder), str(folder / "broken")
        tiny.install(folder)
        if options.s3:
            from tests.support.s3 import BUCKET, s3_server

            os.environ.update(stack.enter_context(s3_server(folder)))
            store = f"s3://{BUCKET}/broken"
        story = survive(folder, store, options.seed)
        while hits.total() < options.kills:
            kills, broken = next(story)
            hits.update((kill["stage"], kill["signal"]) for kill in kills)
        generations = broken.line.registry().latest
    print(f"{'killed in':<16}{'SIGKILL':>8}{'SIGTERM':>8}")
    for stage in (*STAGES, *UPKEEP):
        print(f"{stage:<16}{hits[stage, signal.SIGKILL]:>8}{hits[stage, signal.SIGTERM]:>8}")
    print(f"{hits.total()} kills; all {generations} generations have the unbroken line's bits")
    if total := broken.requests.total():
        print(f"{total - broken.requests['s']:,} of {total:,} requests failed")
    print(f"CPU time: {sum(os.times()[:4]):.0f} s")


if __name__ == "__main__":
    main()
