"""Writes a dataset beside this file with LeRobot's own writer: `python write.py NAME`.

`v2` was written by lerobot 0.3.3, and `v3` by 0.4.4. Every value tells its episode and step.
"""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

PICTURE = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    "observation.images.front": PICTURE | {"dtype": "video"},
    "observation.images.wrist": PICTURE | {"dtype": "image"},
    "observation.state": {"dtype": "float32", "shape": (2,), "names": None},
    "action": {"dtype": "float32", "shape": (3,), "names": None},
}

name = sys.argv[1]
dataset = LeRobotDataset.create("local/arm", 30, FEATURES, root=Path(__file__).with_name(name))
for episode, length in enumerate((5, 7, 6)):
    for step in range(length):
        colour = np.uint8([20 + 30 * step, 40 + 80 * episode, 128])
        picture = np.tile(colour, (64, 96, 1))
        frame = dict.fromkeys(list(FEATURES)[:2], picture)
        frame["observation.state"] = np.float32([episode, step])
        frame["action"] = np.float32([episode, step, -step / 2])
        task = ("lift the cup", "öffne die Tür")[episode % 2]
        if name == "v2":
            dataset.add_frame(frame, task)
        else:
            dataset.add_frame(frame | {"task": task})
    dataset.save_episode()
if name != "v2":
    dataset.finalize()
