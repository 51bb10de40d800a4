"""Robot datasets as TFDS lays them out, pictures as JPEG files, made without Sparring's writer."""

import io
import json
from collections.abc import Mapping

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from sparring.data.formats import find_datasets
from sparring.data.rlds.tfrecord import frame

# Some tests use TFDS's builders, which may look a dataset up in a public bucket.
gcs_utils._is_gcs_disabled = True


def read_steps(source, split):
    """Each episode's steps by path, read as ingest reads them."""
    (dataset,) = find_datasets(str(source))
    return [each for part in dataset.parts(split, dataset.features()) for each in part.read()]


def picture_file(pixels, kind="JPEG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=95)
    return file.getvalue()


def _feature(values):
    if isinstance(values, Mapping):
        return {name: _feature(each) for name, each in values.items()}
    if isinstance(values[0], str):
        return tfds.features.Text()
    if isinstance(values[0], bytes):
        image = Image.open(io.BytesIO(values[0]))
        shape = (image.height, image.width, 3)
        return tfds.features.Image(shape=shape, encoding_format=image.format.lower())
    return tfds.features.Tensor(shape=values.shape[1:], dtype=values.dtype)


def _files(values):
    if isinstance(values, Mapping):
        return {name: _files(each) for name, each in values.items()}
    return list(map(io.BytesIO, values)) if isinstance(values[0], bytes) else values


def write_dataset(folder, name, splits, per_shard=1000):
    """`splits` maps a name to episodes, each a nested dict of its steps' values."""
    folder = folder / name / "1.0.0"
    folder.mkdir(parents=True, exist_ok=True)
    first = next(episodes[0] for episodes in splits.values() if episodes)
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(_feature(first))})
    features.save_config(str(folder))
    declared = []
    for split, episodes in splits.items():
        shards = [episodes[at : at + per_shard] for at in range(0, len(episodes), per_shard)]
        for index, shard in enumerate(shards):
            records = (features.serialize_example({"steps": _files(steps)}) for steps in shard)
            path = folder / f"{name}-{split}.tfrecord-{index:05d}-of-{len(shards):05d}"
            path.write_bytes(b"".join(map(frame, records)))
        declared.append({"name": split, "shardLengths": [str(len(shard)) for shard in shards]})
    info = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": declared}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def numbered(number, length, size=8):
    """An episode in which every value says which episode and step it belongs to."""
    marks = np.array([(number, step) for step in range(length)], np.float32)
    colours = [(number, step, 0) for step in range(length)]
    return {
        "observation": {
            "image_0": [picture_file(np.full((size, size, 3), c, "u1"), "PNG") for c in colours],
            "state": marks,
        },
        "action": marks,
        "goal": [picture_file(np.full((size, size, 3), (number, 200, 0), "u1"), "PNG")] * length,
        "language_instruction": [f"do task {number}"] * length,
        "is_last": np.zeros(length, bool),
    }
