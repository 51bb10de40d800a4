"""What a line's age costs: training's peak memory, and `status`. `python -m benchmarks.scale`.

To save hours, one real generation's games and manifests are stored many times over.
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from sparring import load_recipe
from sparring.common.seeds import Seed
from sparring.experience.chunks import ChunkWriter
from sparring.games.chunks import GameChunk
from sparring.games.record import Record
from sparring.loop.agents import load_agent
from sparring.loop.generation import Generation, open_generation
from sparring.loop.run import provenance
from sparring.loop.stages.evaluate import evaluate
from sparring.loop.stages.ingest import begin
from sparring.loop.stages.promote import promote
from sparring.loop.stages.train import train
from sparring.methods.selfplay.selfplay import SelfPlayer
from sparring.methods.selfplay.settings import SelfPlayRecipe
from sparring.store.line import Line
from sparring.store.store import Store

GENERATIONS = 1000


def peak_of_training(work: Generation, games: list[Record], count: int) -> None:
    out = work.store.attempt(work.line.shard_id(work.number, 0))
    writer, moves = ChunkWriter(GameChunk, out), 0
    for game in islice(cycle(games), count):
        writer.add(game)
        moves += len(game.moves)
    writer.close()
    work.commit(out, "collect", [], {"episodes": count, "steps": moves})
    # Each size compiles afresh, or the first alone would pay for it.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "benchmarks.scale", work.store.uri, work.line.name]
    peak = int(subprocess.check_output(command, env=environment))
    print(
        f"train on {count:7,} games ({moves:9,} moves): peak {peak / 1024:.0f} MB",
        flush=True,
    )


def train_and_print_peak(store: str, line: str) -> None:
    train(Generation(Line(Store.open(store), line), 1, "benchmark"))
    # Not getrusage: its peak is inherited from the parent process.
    print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def time_status(work: Generation) -> None:
    evaluate(work)
    row, line, origin = promote(work).summary, work.line, provenance(work.recipe, "benchmark")
    for number in range(2, GENERATIONS + 1):
        for step, summary in (
            ("plan", work.plan.model_dump()),
            ("promote", row | {"generation": number}),
        ):
            line.store.attempt(line.id(number, step)).commit(origin, step, number, [], summary)
    line.update(
        lambda registry: registry.model_copy(
            update={
                "decision": registry.decision.model_copy(update={"generation": GENERATIONS}),
                "history": registry.history + registry.history[-1:] * GENERATIONS,
            }
        )
    )
    command = [sys.executable, "-m", "sparring", "status", line.name, "--store", line.store.uri]
    started = time.monotonic()
    rows = subprocess.check_output(command).count(b"\n")
    print(
        f"status of {GENERATIONS:,} generations: {rows} lines in {time.monotonic() - started:.2f} s"
    )


def main() -> None:
    recipe = load_recipe(
        "go-small", ["evaluate.search=raw", "collect={episodes: 2560, temperature: 1}"]
    )
    assert isinstance(recipe, SelfPlayRecipe)
    games: list[Record] = []
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            work = open_generation(begin(recipe, f"{folder}/{times}", "benchmark"), 0)
            params = load_agent(work.store, work.line.id(0, "train")).params
            games = games or list(SelfPlayer(recipe).games(params, 128, Seed(0)))
            peak_of_training(work, games, times * recipe.collect.episodes)
        time_status(work)


if __name__ == "__main__":
    if sys.argv[1:]:
        train_and_print_peak(*sys.argv[1:])
    else:
        main()
