"""The reader beside LeRobot's own loader, whose answers record.py has kept."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from sparring.common.errors import InputError
from sparring.data.formats import find_datasets
from sparring.data.sources import LocalFile
from tests.data.lerobot.variants import FIRST, HERE, SECOND, VARIANTS, edit_info, make

EVERY = [(version, variant) for version, own in VARIANTS.items() for variant in own]


def read(folder):
    """In the form of the records, by split. An action's first entry is its episode."""
    [dataset], found = find_datasets(str(folder)), {}
    for split in dataset.splits:
        for part in dataset.parts(split, dataset.features()):
            for each in part.read():
                stills = [Image.open(io.BytesIO(f)) for f in each["observation.images.wrist"]]
                cameras = (list(each["observation.images.front"]), stills)
                colours = (np.mean(frames, axis=(1, 2)) for frames in cameras)
                steps = zip(each["task"], each["action"].tolist(), *colours, strict=True)
                found.setdefault(split, []).append(list(steps))
    return {split: sorted(own, key=lambda steps: steps[0][1]) for split, own in found.items()}


def assert_as_loaded(folder, version, variant):
    theirs = json.loads((HERE / f"loaded_{version}.json").read_text())[variant]
    ours = read(folder)
    assert list(ours) == ["train"]
    assert list(map(len, ours["train"])) == list(map(len, theirs))
    for found, expected in zip(ours["train"], theirs, strict=True):
        assert [[step[0].decode(), step[1]] for step in found] == [step[:2] for step in expected]
        # Neighbouring frames differ by 30.
        np.testing.assert_allclose([s[2:] for s in found], [s[2:] for s in expected], atol=4)


@pytest.mark.parametrize(("version", "variant"), EVERY)
def test_every_step_is_the_one_that_lerobot_reads(version, variant, tmp_path):
    assert_as_loaded(make(version, variant, tmp_path / "arm"), version, variant)


@pytest.mark.parametrize(("version", "variant"), EVERY)
def test_a_buckets_listed_tables_are_opened_only_to_be_read(
    version, variant, tmp_path, monkeypatch
):
    folder, opened, real = make(version, variant, tmp_path / "arm"), [], LocalFile.open
    monkeypatch.setattr(LocalFile, "stamp", property(lambda file: file.name))
    monkeypatch.setattr(LocalFile, "open", lambda file: opened.append(file.name) or real(file))
    [dataset] = find_datasets(str(folder))
    assert list(dataset.parts("train", dataset.features()))
    unlisted = [f"{folder}/{SECOND}"] * (variant == "last table is not listed")
    assert [name for name in opened if "/meta/" not in name] == unlisted
    assert_as_loaded(folder, version, variant)


def test_a_tables_name_does_not_say_which_episode_it_holds(tmp_path):
    folder = make("v2", "as written", tmp_path / "arm")
    first, _, last = sorted(folder.glob("data/*/*.parquet"))
    spare = first.rename(folder / "spare")
    last.rename(first)
    spare.rename(last)
    assert_as_loaded(folder, "v2", "as written")


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ({"train": "0:1", "val": "1:2"}, {"train": [0, 2], "val": [1]}),
        ({"train": "0:3", "test": "2:3"}, {"train": [0, 1], "test": [2]}),
        ({"train": "0:80", "val": "80:100"}, {"train": [0, 1, 2]}),
        ({"val": "0:3", "train": "0:3"}, {"train": [0, 1, 2]}),
    ],
)
def test_each_episode_is_in_one_split(splits, expected, tmp_path):
    edit_info(folder := make("v3", "as written", tmp_path / "arm"), splits=splits)
    found = {split: [steps[0][1][0] for steps in own] for split, own in read(folder).items()}
    assert found == expected


def test_lost_and_doubled_episodes_and_lost_frames_are_refused(tmp_path):
    folder = make("v3", "last table is not listed", tmp_path / "lost")
    (folder / SECOND).unlink()
    with pytest.raises(InputError, match="holds no step of episode 2"):
        read(folder)

    edit_info(folder := make("v2", "as written", tmp_path / "short"), total_episodes=4)
    with pytest.raises(InputError, match=r"holds 3 episodes, where meta/info\.json has 4"):
        read(folder)

    folder = make("v3", "as written", tmp_path / "doubled")
    shutil.copy(folder / FIRST, folder / SECOND)
    with pytest.raises(InputError, match="hold the same steps of episode 0"):
        read(folder)

    folder = make("v2", "as written", tmp_path / "cut")
    shortest, longest, _ = sorted(folder.rglob("*.mp4"))
    shutil.copy(shortest, longest)
    with pytest.raises(InputError, match=r"episode_000001\.mp4.*no frame at 0\.17 s"):
        read(folder)


def test_episodes_are_read_again_when_their_task_is_worded_anew(tmp_path):
    folder = make("v2", "as written", tmp_path / "arm")

    def origins(paths):
        return [part.origin for part in find_datasets(str(folder))[0].parts("train", paths)]

    with_task, without = origins(["task"]), origins(["action"])
    tasks = folder / "meta/tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("lift", "raise"))
    assert origins(["task"]) != with_task
    assert origins(["action"]) == without
