"""RLDS: a real dataset against TensorFlow's reading of it, and our own output against TFDS."""

import hashlib
import io
import json
import socket
import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from sparring.common.errors import InputError
from sparring.data.formats import find_datasets
from sparring.data.rlds import writing
from sparring.data.rlds.tfrecord import frame, read_frames
from sparring.store.objects.uris import open_objects
from tests.support import gcs, in_process_json, shared
from tests.support.rlds import gcs_utils, read_steps

SHARD = "t_maze-train.tfrecord-00000"


def episode(length):
    index = np.arange(length)
    steps = {
        "observation": {
            "index": index.astype(np.float32),
            "view": np.zeros((length, 2, 2, 3), np.uint8) + index[:, None, None, None].astype("u1"),
        },
        "action": index.astype(np.int32),
        "reward": index * 0.1,
        "is_last": np.zeros(length, bool),
        "instruction": np.array(["tourné"] * length),
    }
    return {"steps": steps, "episode_metadata": {"success": length == 3}}


def write(put):
    writer = writing.RldsWriter("T-Maze", ["train", "val"], put)
    for split, length in (("train", 3), ("train", 1), ("train", 2), ("val", 4)):
        writer.add(split, episode(length))
    writer.close()


def inspect_rlds(source):
    (dataset,) = find_datasets(source)
    return dataset.inspect()


@pytest.fixture
def folder(tmp_path):
    write(lambda name, data: (tmp_path / name).write_bytes(data))
    return tmp_path


def test_writing_and_reading_ask_no_server(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(gcs_utils, "gcs_path", lambda *path: asked.append(path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: asked.append(address))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    write(lambda name, data: (tmp_path / name).write_bytes(data))
    assert len(read_steps(tmp_path, "train")) == 3
    assert asked == []


def test_the_bridge_sample_reads_as_tensorflow_reads_it():
    source = shared("data/rlds/bridge_dataset")
    answers = json.loads(shared("data/rlds/answers.json").read_text())["train"]
    steps = read_steps(source, "train")
    hashes = [hashlib.sha256(each["action"].astype("<f4").tobytes()).hexdigest() for each in steps]
    assert hashes == answers["action_sha256_per_episode"]
    states = np.concatenate([each["observation/state"] for each in steps])
    np.testing.assert_allclose(states.mean(0), answers["state_mean"], rtol=1e-4)
    files = [file for each in steps for file in each["observation/image_0"]]
    pixels = np.mean([np.asarray(Image.open(io.BytesIO(file))) for file in files])
    assert pixels == pytest.approx(answers["image_0_mean"], abs=2)
    texts = {each["language_instruction"][0] for each in steps}
    assert len(texts) == answers["distinct_instructions"]
    counts = {"episodes": answers["episodes"], "steps": answers["steps"]}
    assert in_process_json("inspect", source)["splits"] == {"train": counts, "val": counts}


def test_frames_are_tensorflows_byte_for_byte():
    path = next(shared("data/rlds/bridge_dataset/1.0.0").glob("*-val.*"))
    with path.open("rb") as stream:
        assert b"".join(map(frame, read_frames(stream, path.name))) == path.read_bytes()


def test_episodes_come_back_exactly_and_end_where_their_records_end(folder):
    for steps, length in zip(read_steps(folder, "train"), [3, 1, 2], strict=True):
        expected = episode(length)["steps"]
        expected |= {f"observation/{k}": each for k, each in expected.pop("observation").items()}
        assert steps.pop("instruction") == ["tourné".encode()] * length
        del expected["instruction"]
        np.testing.assert_equal(steps, expected)
        assert (steps["action"].dtype, steps["reward"].dtype) == (np.int32, np.float64)


def test_a_source_may_name_the_description_itself(folder):
    assert inspect_rlds(str(folder / "dataset_info.json")) == inspect_rlds(str(folder))


def test_tfds_opens_what_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 1)
    write(lambda name, data: (tmp_path / name).write_bytes(data))
    info = tfds.builder_from_directory(tmp_path).info
    assert (info.name, info.splits["train"].shard_lengths) == ("t_maze", [1, 1, 1])
    with info.splits["train"].filepaths[2].open("rb") as stream:
        (record,) = read_frames(stream, "")
    assert [step["action"] for step in info.features.deserialize_example_np(record)["steps"]] == [
        0,
        1,
    ]


def first_record(data):
    return data[: struct.unpack("<Q", data[:8])[0] + 16]


def flipped(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda data: data[:-100], "cut short in record 3"),
        (lambda data: first_record(data) + b"\0", "cut short in record 2"),
        (first_record, "holds 1 episodes, where 3"),
        (lambda data: data + data, "holds 6 episodes, where 3"),
        (flipped(6), "checksum in record 1"),
        (flipped(50), "checksum in record 1"),
        (lambda data: frame(b"") + data, "lacks 'episode_metadata/success'"),
        (lambda data: frame(b"\xff") + data, "not a tf.train.Example"),
        (None, "is missing"),
    ],
)
def test_damage_names_its_shard(folder, damage, problem):
    shard = folder / SHARD
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    for read in (inspect_rlds, lambda source: read_steps(source, "train")):
        with pytest.raises(InputError, match=f"{shard}.*{problem}"):
            read(str(folder))


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json"])
@pytest.mark.parametrize("text", ["{", "[]", "{}"])
def test_damaged_descriptions_are_named(folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=name):
        inspect_rlds(str(folder))


def test_the_newest_version_in_a_bucket_is_read(monkeypatch):
    with gcs.gcs_server() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        uri = f"gs://{gcs.BUCKET}/mazes"
        objects = open_objects(uri)
        objects.put("1.9.0/dataset_info.json", b"{}")
        write(lambda name, data: objects.put(f"1.10.0/{name}", data))
        assert inspect_rlds(uri)["splits"] == {
            "train": {"episodes": 3, "steps": 6},
            "val": {"episodes": 1, "steps": 4},
        }
