"""The host's work in `goal-bridge`, at its real sizes: python -m benchmarks.goal_host

Pictures are parts of a made-up texture. Eight CPU devices, whose update only hands the state back,
stand in for the chips. So the figures are the host's alone, and all are CPU time.
"""

import io
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import cycle, islice
from typing import Any
from unittest import mock

import jax
import numpy as np
import psutil
from PIL import Image

from benchmarks.tables import header, row
from sparring.common.gc_tuning import collect_less_often
from sparring.common.seeds import Seed
from sparring.experience.base import Experience
from sparring.experience.chunks import ChunkWriter
from sparring.experience.columns import ColumnChunk
from sparring.learner.hooks import Hooks
from sparring.learner.loop import Loop
from sparring.loop.run import provenance
from sparring.methods.base import build_method
from sparring.methods.goal import batches, decoders
from sparring.recipe.loading import load_recipe
from sparring.store.store import Store

WARM, TIMED = 200, 500  # updates
RECIPE = load_recipe("goal-bridge", [f"train.steps={WARM + TIMED + 20}"])
SIZE, ROWS = RECIPE.data.image_size, range(RECIPE.train.batch_size)
FRAMES, EPISODES, COPIES = 40, {"train": 56, "success": 14}, 25
CHIPS, CORES = 8, 128


def make_data(store: Store) -> Experience:
    """A few chunks, each of which is listed so often that there are several shuffle windows."""
    random = np.random.default_rng(0)
    coarse = Image.fromarray(random.integers(0, 256, (104, 104, 3), np.uint8))
    texture, files = np.asarray(coarse.resize((1024, 1024), Image.Resampling.BICUBIC)), []
    for y, x in random.integers(0, 1024 - SIZE, (500, 2)):
        file = io.BytesIO()
        Image.fromarray(texture[y : y + SIZE, x : x + SIZE]).save(file, "JPEG", quality=95)
        files.append(file.getvalue())
    print(f"A picture has {np.mean(list(map(len, files))) / 1e3:.0f} KB.\n")
    writer, pictures = ChunkWriter(ColumnChunk, out := store.attempt("a/datasets/a")), cycle(files)
    for split, count in EPISODES.items():
        for action in random.random((count, FRAMES, 7), np.float32):
            episode: Any = {"image": list(islice(pictures, FRAMES)), "action": action}
            writer.add(episode, dataset="made_up", split=split, held_out=False)
    writer.close()
    manifest = out.commit(provenance(RECIPE, "benchmark"), "ingest", None, [], {})
    return Experience(store, [manifest] * COPIES, [], 1)


def trainer_on(cores: int, experience: Experience) -> Any:
    with mock.patch.object(batches, "decoding_cores", return_value=cores):
        return build_method(RECIPE).trainer(experience, Seed(0))


def milliseconds(work: Callable[[], Any], times: int = 20) -> float:
    work()
    started = time.thread_time()
    for _ in range(times):
        work()
    return (time.thread_time() - started) / times * 1e3


def by_thread() -> Counter[str]:
    """The seconds of Python's threads, by the name of their pool."""
    found: Any = Counter()
    for thread in threading.enumerate():
        clock = time.pthread_getcpuclockid(thread.ident or 0)
        found[thread.name.partition("_")[0]] += time.clock_gettime(clock)
    return Counter(found)


def serial(experience: Experience) -> None:
    """The real loop without the decoding. Only these threads ever hold the interpreter's lock."""
    shapes, marks = jax.eval_shape(build_method(RECIPE).initial_state, jax.random.key(0)), {}
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def update(state: Any, carry: Any, batch: Any, step: Any) -> Any:
        used = sum(leaf.ravel()[0] for leaf in batch.values()) + jax.random.uniform(step.key)
        return state, carry, {"loss": used}

    def skip_decoding(*_: Any) -> None:
        """A mock would keep every batch that it was called with."""

    def progress(done: int, _: int) -> None:
        if done in (WARM, WARM + TIMED):
            marks[done] = by_thread()

    hooks = Hooks(mock.Mock(latest=lambda: None), lambda: False, lambda _: None, progress)
    with (
        mock.patch.object(decoders.Decoders, "_in_a_process", skip_decoding),
        mock.patch.object(jax, "default_backend", return_value="gpu"),
        closing(trainer_on(CORES, experience)) as trainer,
    ):
        trainer.update = update
        (loop := Loop(trainer, RECIPE.train, state, 0, Seed(0), hooks)).run()
    spent = marks[WARM + TIMED] - marks[WARM]
    for name, work in (
        ("MainThread", "Starting an update and reading its metrics"),
        ("input", "Drawing a batch, handing out its pieces and placing it"),
        ("decode", "Taking the pieces up"),
        ("sampler", "Joining kept chunks into windows, for a batch"),
    ):
        row(work, f"{spent[name] / TIMED * 1e3:.2f}")
    copy = milliseconds(lambda: jax.tree.map(np.array, loop.state), 2)
    row("Copying the state for a snapshot", f"{copy:.0f}")


def decoding(cores: int, experience: Experience, timed: int = 12) -> float:
    def seconds() -> float:
        workers = psutil.Process().children()
        return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in workers)

    marks = []
    with closing(trainer_on(cores, experience)) as trainer:
        for steps in (range(4), range(4, 4 + timed)):
            for step in steps:
                trainer.batch(step, ROWS, None)
            while seconds() + 0.02 < (time.sleep(0.3), seconds())[1]:  # The next batches are begun.
                pass
            marks.append(seconds())
    return (marks[1] - marks[0]) / timed * 1e3


def parallel(experience: Experience) -> None:
    for cores, where in ((2, "threads"), (17, "processes")):
        row(f"Decoding a batch in {where}", f"{decoding(cores, experience):.0f}")
    pixels, staged = np.ones((2, CHIPS, len(ROWS) * 2 * SIZE * SIZE * 3 // CHIPS), np.uint8)
    copy = milliseconds(lambda: np.copyto(staged, pixels), 5)
    row("Copying a batch, as JAX does into the chips' staging memory", f"{copy:.0f}")
    chunk, kept = experience.ingested(ColumnChunk)[0], []
    size = chunk.manifest.blobs[chunk.name].size / 1e6
    read = milliseconds(lambda: kept.append(chunk.read(experience.store)))
    row(f"Reading, checking and keeping a chunk of {size:.1f} MB", f"{read:.1f}")


def main() -> None:
    collect_less_often()
    jax.config.update("jax_num_cpu_devices", CHIPS)
    with tempfile.TemporaryDirectory() as scratch:
        experience = make_data(Store.open(scratch))
        header("Serial work", "ms")
        serial(experience)
        print()
        header("Parallel work", "ms")
        parallel(experience)


if __name__ == "__main__":
    main()
