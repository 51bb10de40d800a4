"""Kills Go runs at seeded moments in every stage, and compares the line with an unbroken one.

python -m benchmarks.chaos_go [--kills 50] [--seed 0] [KEY=VALUE]...
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from benchmarks.faults import members, send
from sparring.store.line import Line
from sparring.store.store import Store

RECIPE = Path(__file__).with_name("chaos_go.yaml")
STAGES = ("ingest", "collect", "train", "evaluate", "promote", "report")
BETWEEN = "between steps"

Event = dict[str, Any]
Victim = Literal["step", "command", "everything"]
VICTIMS: tuple[Victim, ...] = ("step", "command", "everything")


@dataclass(frozen=True)
class Kill:
    step: str
    """As the run's events name it: `train`, `collect 2`."""
    signal: signal.Signals
    victim: Victim
    share: float
    """How far into the step."""
    of_work: bool = False
    """Measure that by the step's progress. By the clock, most moments fall in its start-up."""


@dataclass
class Outcome:
    events: list[Event] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    hit: str = BETWEEN
    """The stage that was running when the signal was sent."""

    def worked_on(self, stage: str) -> set[tuple[int, str]]:
        """The steps that computed something, with their generations."""
        progress = (event for event in self.events if event["event"] == "progress")
        return {(e["generation"], e["step"]) for e in progress if e["step"].startswith(stage)}


class Subject:
    """A line, and the `sparring run` commands on it."""

    def __init__(self, folder: Path, name: str, overrides: Sequence[str] = ()) -> None:
        self._cache = folder / "cache"
        self._log = folder / f"{name}.log"
        self._overrides = overrides
        self.line = Line(Store.open(str(folder / name)), "chaos")

    def run(
        self, generations: int = 1, kill: Kill | None = None, usual_seconds: float = 0
    ) -> Outcome:
        known = set(self._event_files())
        command = self._command("run", str(RECIPE), *self._overrides, f"generations={generations}")
        with self._log.open("w") as log:
            process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                env=os.environ | {"XDG_CACHE_HOME": str(self._cache)},
                start_new_session=True,
            )
        try:
            outcome = _follow(process, self._events(process, known), kill, usual_seconds)
            _await_orphans(process.pid)
        finally:
            send(members(process.pid), signal.SIGKILL)
            process.wait()
        if kill is None and process.returncode:
            raise RuntimeError(f"A run that nothing killed has failed:\n{self._log.read_text()}")
        ended = sum(event["event"] == "row" for event in outcome.events)
        if process.returncode == 0 and not ended:
            raise RuntimeError(f"A run exited 0 without finishing a generation, after {kill}.")
        return outcome

    def verify(self) -> None:
        result = subprocess.run(self._command("verify", "chaos"), capture_output=True, text=True)
        # A run that was killed before its first write leaves no line to verify.
        if result.returncode and any(self.line.store.objects.list("lines/")):
            raise RuntimeError(f"verify has failed:\n{result.stdout}{result.stderr}")

    def hashes(self) -> list[str]:
        command = self._command("status", "chaos", "--json")
        status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return [row["params_sha256"] for row in status["generations"]]

    def is_at_rest(self) -> bool:
        """Whether some generation has been trained, and none is unfinished."""
        registry = self.line.find_registry()
        if not registry or not registry.latest:
            return False
        latest = registry.latest
        return bool(self.line.find(latest, "promote")) and not self.line.find(latest + 1, "plan")

    def shards(self) -> set[tuple[int, str]]:
        """The finished collect steps, as `Outcome.worked_on` names them."""
        registry = self.line.find_registry()
        number = registry.latest + 1 if registry else 1
        ids = self.line.store.ids_under(self.line.id(number, "collect-"))
        return {(number, f"collect {int(name.rpartition('-')[2])}") for name in ids}

    def _command(self, *words: str) -> list[str]:
        return [sys.executable, "-m", "sparring", *words, "--store", self.line.store.uri]

    def _event_files(self) -> list[Path]:
        return list(self._cache.glob("sparring/runs/*/events.jsonl"))

    def _events(
        self, process: "subprocess.Popen[bytes]", known: set[Path]
    ) -> Iterator[Event | None]:
        """The run's events as they come, and None whenever a moment has passed without one."""
        while not (new := set(self._event_files()) - known):
            if process.poll() is not None:
                raise RuntimeError(f"The run did not start:\n{self._log.read_text()}")
            time.sleep(0.05)
        with new.pop().open("rb") as stream:
            partial, alive = b"", True
            while alive:
                alive = process.poll() is None
                *lines, partial = (partial + stream.read()).split(b"\n")
                yield from map(json.loads, lines)
                yield None
                time.sleep(0.003)


def _follow(
    process: "subprocess.Popen[bytes]",
    events: Iterator[Event | None],
    kill: Kill | None,
    usual_seconds: float,
) -> Outcome:
    outcome = Outcome()
    started: dict[str, tuple[float, int]] = {}
    done: dict[str, float] = {}
    for event in events:
        if event:
            outcome.events.append(event)
            step = event.get("step", "")
            if event["event"] == "start":
                started[step] = (time.monotonic(), event["pid"])
            elif event["event"] == "end":
                outcome.seconds[step] = time.monotonic() - started[step][0]
            elif event["event"] == "progress":
                done[step] = event["done"] / event["total"]
        elif kill and kill.step in started:
            since, pid = started[kill.step]
            over = kill.step in outcome.seconds
            by_clock = time.monotonic() - since >= kill.share * usual_seconds
            if over or (done.get(kill.step, -1) >= kill.share if kill.of_work else by_clock):
                # A step that has ended is no target, so then the whole run is.
                victim = "everything" if over else kill.victim
                one = {"step": [pid], "command": [process.pid]}
                send(one.get(victim) or members(process.pid), kill.signal)
                outcome.hit = BETWEEN if over else kill.step.split()[0]
                kill = None
    return outcome


def _await_orphans(session: int) -> None:
    """The steps of a command that was killed must end by themselves."""
    deadline = time.monotonic() + 180
    while members(session):
        if time.monotonic() > deadline:
            raise RuntimeError("A killed run has left processes behind.")
        time.sleep(0.2)


def draw_kills(count: int, seed: int) -> list[Kill]:
    """The stages in turn, so that one generation takes many kills."""
    draw = random.Random(seed)
    kills = []
    for index in range(count):
        stage = STAGES[index % len(STAGES)]
        kills.append(
            Kill(
                step=f"collect {draw.randrange(3)}" if stage == "collect" else stage,
                signal=draw.choice([signal.SIGKILL, signal.SIGTERM]),
                victim=draw.choice(VICTIMS),
                share=draw.random(),
                of_work=stage in ("collect", "train") and draw.random() < 0.7,
            )
        )
    return kills


@dataclass(frozen=True)
class Result:
    hits: Counter[tuple[str, str]]
    """By stage and signal."""
    hashes: list[str]
    unbroken_hashes: list[str]
    resumed: int
    """Generations whose training went on from a checkpoint inside the stage."""
    shards_kept: int
    """Finished shards that a run found beside unfinished ones."""
    shards_redone: int


def survive(
    kills: Sequence[Kill], broken: Subject, unbroken: Subject, usual: dict[str, float]
) -> Result:
    """`usual` has the seconds that each step takes. Raises if `verify` fails after any kill."""
    hits: Counter[tuple[str, str]] = Counter()
    kept = redone = 0
    for kill in [*kills, None]:
        if kill is None and broken.is_at_rest():
            break
        finished = broken.shards()
        outcome = broken.run(kill=kill, usual_seconds=usual[kill.step] if kill else 0)
        broken.verify()
        if collected := outcome.worked_on("collect"):
            kept += len(finished - collected)
            redone += len(finished & collected)
        if kill:
            hits[outcome.hit, kill.signal.name] += 1
            print(f"{kill}: {outcome.hit}", file=sys.stderr)
    hashes = broken.hashes()
    if (missing := len(hashes) - len(unbroken.hashes())) > 0:
        unbroken.run(missing)
    trained = [broken.line.manifest(number, "train") for number in range(1, len(hashes))]
    resumed = sum(manifest.summary["resumed_at"] > 0 for manifest in trained)
    return Result(hits, hashes, unbroken.hashes()[: len(hashes)], resumed, kept, redone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sparring-chaos-") as folder:
        broken, unbroken = (Subject(Path(folder), name, options.overrides) for name in "ab")
        # The first generation fills the compilation cache, so the second tells the usual times.
        usual = unbroken.run(2).seconds
        result = survive(draw_kills(options.kills, options.seed), broken, unbroken, usual)
    print(f"{'killed in':<15}{'SIGKILL':>8}{'SIGTERM':>8}")
    for stage in (*STAGES, BETWEEN):
        print(f"{stage:<15}{result.hits[stage, 'SIGKILL']:>8}{result.hits[stage, 'SIGTERM']:>8}")
    same = sum(a == b for a, b in zip(result.hashes[1:], result.unbroken_hashes[1:], strict=True))
    print(f"verify passed after each of {options.kills} kills")
    print(f"generations with the unbroken line's parameters: {same} of {len(result.hashes) - 1}")
    print(f"generations resumed inside training: {result.resumed}")
    print(f"finished shards kept: {result.shards_kept}, collected again: {result.shards_redone}")
    print(f"CPU time: {sum(os.times()[:4]):.0f} s")
    sys.exit(result.hashes != result.unbroken_hashes or result.shards_redone > 0)


if __name__ == "__main__":
    main()
