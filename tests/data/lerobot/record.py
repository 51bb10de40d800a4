"""Records what LeRobot's own loader reads from each variant: `python record.py v2`, or `v3`.

Run it where `lerobot` is installed, in a version that reads that format. It writes
`loaded_VERSION.json`, so that the tests need no torch.
"""

import json
import os
import sys
import tempfile
from importlib.metadata import version as installed
from pathlib import Path

from variants import HERE, VARIANTS, make


def loaded(folder):
    """By episode, each step's task, action, and the mean colour of each camera."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset, episodes = LeRobotDataset("local/arm", folder, video_backend="pyav"), {}
    for row in (dataset[index] for index in range(len(dataset.hf_dataset))):
        pictures = (row[f"observation.images.{camera}"] for camera in ("front", "wrist"))
        colours = [(255 * each.mean((1, 2))).round().int().tolist() for each in pictures]
        step = [row["task"], row["action"].tolist(), *colours]
        episodes.setdefault(int(row["episode_index"]), []).append(step)
    return [episodes[index] for index in sorted(episodes)]


version = sys.argv[1]
with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=scratch)
    found = {"lerobot": installed("lerobot")} | {
        variant: loaded(make(version, variant, Path(scratch, str(number))))
        for number, variant in enumerate(VARIANTS[version])
    }
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in found.items())
(HERE / f"loaded_{version}.json").write_text(f"{{\n{lines}\n}}\n")
