"""The input pipeline of `goal` beside tf.data: python -m benchmarks.goal_input --tensorflow DIR

Both mix two splits of made-up episodes in Bridge V2's layout 0.8 to 0.2, relabel actions and goals,
shuffle, and decode two JPEG files of 256×256 pixels for each sample. Each measurement has a process
of its own, and counts the CPU time of all its threads. DIR is a folder into which TensorFlow was
installed (see docs/methods/goal.md); without it, only the first table is measured.
"""

import argparse
import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import sparring
from benchmarks.tables import header, listed, row

EPISODES, FRAMES, SIZE, BATCH, SHUFFLE = 100, 40, 256, 64, 1000
PER_SHARD = 20
WEIGHTS = {"train": 0.8, "success": 0.2}
OURS, PEER = "Sparring", "tf.data"
WORK = {"Up to decoded batches": (False, 60), "With augmentation": (True, 12)}  # timed batches


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def make_data(folder: Path, episodes: int) -> float:
    """Every frame is another part of one texture. Returns the megabytes written."""
    import tensorflow_datasets as tfds
    from PIL import Image

    from sparring.data.rlds.tfrecord import frame

    random = np.random.default_rng(0)
    coarse = Image.fromarray(random.integers(0, 256, (128, 128, 3), np.uint8))
    texture = np.asarray(coarse.resize((2048, 2048), Image.Resampling.BICUBIC))

    numbers = tfds.features.Tensor(shape=(7,), dtype=np.float32)
    image = tfds.features.Image(shape=(SIZE, SIZE, 3), encoding_format="jpeg")
    step = {"observation": {"image_0": image, "state": numbers}, "action": numbers}
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})

    def picture(y: int, x: int) -> io.BytesIO:
        file = io.BytesIO()
        Image.fromarray(texture[y : y + SIZE, x : x + SIZE]).save(file, "JPEG", quality=95)
        return io.BytesIO(file.getvalue())

    def episode() -> bytes:
        files = [picture(y, x) for y, x in random.integers(0, 2048 - SIZE, (FRAMES, 2))]
        state, action = random.random((2, FRAMES, 7), np.float32)
        steps = {"observation": {"image_0": files, "state": state}, "action": action}
        return frame(features.serialize_example({"steps": steps}))

    written, splits = folder / "made_up" / "1.0.0", []
    written.mkdir(parents=True)
    features.save_config(str(written))
    sizes = {split: round(weight * episodes) for split, weight in WEIGHTS.items()} | {"val": 1}
    for split, size in sizes.items():
        lengths = [min(size - first, PER_SHARD) for first in range(0, size, PER_SHARD)]
        for index, length in enumerate(lengths):
            file = written / f"made_up-{split}.tfrecord-{index:05d}-of-{len(lengths):05d}"
            file.write_bytes(b"".join(episode() for _ in range(length)))
        splits.append({"name": split, "shardLengths": list(map(str, lengths))})
    info = {"name": "made_up", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    (written / "dataset_info.json").write_text(json.dumps(info))
    return sum(path.stat().st_size for path in written.iterdir()) / 1e6


def recipe_for(folder: Path) -> Any:
    overrides = [f"data.sources={folder / 'made_up'}", f"data.shuffle={SHUFFLE}"]
    return sparring.load_recipe("goal-bridge", [*overrides, f"train.batch_size={BATCH}"])


def ingest(folder: Path) -> tuple[float, float]:
    """Frames a CPU second, and the peak of memory."""
    from sparring.loop import datasets as stage
    from sparring.loop.run import provenance
    from sparring.methods.goal import layouts  # noqa: F401 - importing TFDS is not timed
    from sparring.store.line import Line
    from sparring.store.store import Store

    started, recipe = time.process_time(), recipe_for(folder)
    line = Line(Store.open(str(folder / "store")), recipe.name)
    datasets = stage.ingest(line, recipe, provenance(recipe, "benchmark"), lambda *_: None)
    frames = sum(dataset.summary["steps"] for dataset in datasets)
    return frames / (time.process_time() - started), peak_megabytes()


def ours(folder: Path, augment: bool) -> Iterator[Any]:
    import jax

    from sparring.common.seeds import Seed
    from sparring.methods.base import Experience, build_method
    from sparring.methods.goal.training import augmented
    from sparring.store.store import Store

    recipe, store = recipe_for(folder), Store.open(str(folder / "store"))
    datasets = store.manifests(store.ids_under(f"{recipe.name}/datasets/"))
    trainer = build_method(recipe).trainer(Experience(store, datasets, [], 1), Seed(0))
    change = jax.jit(lambda batch, n: augmented(recipe.augment, batch, jax.random.key(n)))
    try:
        for step in count():
            batch = trainer.batch(step, range(BATCH), None)
            yield jax.block_until_ready(change(batch, step)) if augment else batch
    finally:
        trainer.close()


def theirs(folder: Path, augment: bool) -> Iterator[Any]:
    import tensorflow as tf

    def transitions(record: Any) -> Any:
        kinds = {"observation/image_0": tf.string, "observation/state": "float", "action": "float"}
        spec = {
            f"steps/{name}": tf.io.FixedLenSequenceFeature([], kind, allow_missing=True)
            for name, kind in kinds.items()
        }
        parsed = tf.io.parse_single_example(record, spec)
        files, state, action = (parsed[name] for name in spec)
        change = tf.reshape(state[7:] - state[:-7], (-1, 7))
        angles = (change[:, 3:6] + np.pi) % (2 * np.pi) - np.pi
        raw = action[6:-7:7]
        steps, last = tf.range(tf.size(raw)), tf.size(raw) - 1
        decided = (raw > 0.95) | (raw < 0.05)
        ahead = tf.where(decided & (steps >= steps[:, None]), steps, last)
        values = tf.where(decided, tf.round(raw), raw)
        gripper = tf.gather(values, tf.reduce_min(ahead, axis=1))
        mass = tf.random.uniform(tf.shape(raw)) * (1 - 0.98 ** tf.cast(last - steps, "float"))
        distance = 1 + tf.cast(tf.math.log1p(-mass) / np.log(0.98), tf.int32)
        return {
            "image": files[:-1],
            "goal": tf.gather(files, tf.minimum(steps + distance, last) + 1),
            "action": tf.concat([change[:, :3], angles, gripper[:, None]], axis=1),
        }

    def changed(image: Any, draws: Any) -> Any:
        area, aspect, top, left, brightness, contrast, saturation, hue = tf.unstack(draws)
        ratio, kept = 0.9 * (1.1 / 0.9) ** aspect, 0.8 + 0.2 * area
        height, width = tf.minimum(tf.sqrt(kept / ratio), 1), tf.minimum(tf.sqrt(kept * ratio), 1)
        top, left = top * (1 - height), left * (1 - width)
        box = [top, left, top + height, left + width]
        x = tf.image.crop_and_resize(image[None], [box], [0], (SIZE, SIZE))[0] / 255
        x = tf.clip_by_value(x + 0.4 * brightness - 0.2, 0, 1)
        x = tf.clip_by_value(tf.image.adjust_contrast(x, 0.8 + 0.4 * contrast), 0, 1)
        x = tf.image.adjust_saturation(x, 0.8 + 0.4 * saturation)
        return tf.image.adjust_hue(x, 0.2 * hue - 0.1)

    def decoded(sample: Any) -> Any:
        images = {name: tf.io.decode_jpeg(sample[name], 3) for name in ("image", "goal")}
        if augment:
            draws = tf.random.uniform([8])
            images = {name: changed(image, draws) for name, image in images.items()}
        return sample | images

    def stream(split: str) -> Any:
        files = tf.data.Dataset.list_files(str(folder / f"made_up/1.0.0/*-{split}.*")).repeat()
        episodes = tf.data.TFRecordDataset(files).map(transitions, tf.data.AUTOTUNE)
        return episodes.unbatch().shuffle(round(SHUFFLE * WEIGHTS[split]))

    mixed = tf.data.Dataset.sample_from_datasets(list(map(stream, WEIGHTS)), [*WEIGHTS.values()])
    yield from mixed.map(decoded, tf.data.AUTOTUNE).batch(BATCH).prefetch(1)


def rate(batches: Iterator[Any], timed: int) -> float:
    """Samples a CPU second, once the buffers are full and everything is compiled."""
    for batch in islice(batches, 3):
        assert batch["goal"].shape == (BATCH, SIZE, SIZE, 3)
    started = time.process_time()
    samples = sum(len(batch["action"]) for batch in islice(batches, timed))
    return samples / (time.process_time() - started)


def rates(folder: Path, name: str, tensorflow: str) -> list[float]:
    if name == PEER:
        sys.path.append(tensorflow)
    pipeline = theirs if name == PEER else ours
    return [rate(pipeline(folder, augment), timed) for augment, timed in WORK.values()]


def one_pass(folder: Path, episodes: int) -> tuple[float, float]:
    return rate(ours(folder, False), episodes * FRAMES // BATCH), peak_megabytes()


def speed(folder: Path, tensorflow: str, rounds: int) -> None:
    """The pipelines take turns, so that a busy machine slows them all."""
    names = [OURS, PEER]
    found = np.array([[apart(rates, folder, n, tensorflow) for n in names] for _ in range(rounds)])
    header("Samples a CPU second (against tf.data, by round)", *WORK)
    for name, own in zip(names, found.swapaxes(0, 1), strict=True):
        cells = [f"{median(each):,.0f}" for each in own.T]
        if name != PEER:
            ratios = (own / found[:, names.index(PEER)]).T
            cells = [f"{cell} ({listed(each)})" for cell, each in zip(cells, ratios, strict=True)]
        row(name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tensorflow", metavar="DIR")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.tensorflow and not Path(arguments.tensorflow, "tensorflow").is_dir():
        parser.error(f"{arguments.tensorflow} holds no TensorFlow. See docs/methods/goal.md.")
    with tempfile.TemporaryDirectory() as scratch:
        header(
            "Data",
            "Ingest: frames a CPU second",
            "Peak memory",
            "A pass: samples a CPU second",
            "Peak memory",
        )
        for episodes in (EPISODES, 10 * EPISODES):
            folder = Path(scratch, str(episodes))
            cells = [f"{episodes:,} episodes, {apart(make_data, folder, episodes):,.0f} MB"]
            for pace, peak in (apart(ingest, folder), apart(one_pass, folder, episodes)):
                cells += [f"{pace:,.0f}", f"{peak:,.0f} MB"]
            row(*cells)
        if arguments.tensorflow:
            print()
            speed(folder, arguments.tensorflow, arguments.rounds)


if __name__ == "__main__":
    main()
