"""Datasets as robots record them: slashes in names, encoder counts, entries that never move."""

import numpy as np
import pytest

from tests.support.goal import draw, ingested, recipe
from tests.support.rlds import picture_file, write_dataset

MOVES = np.float32([1, 2, 3, 4, 5])


def targets(folder, action, features=None, **actions):
    """The actions that training draws, in the order of their first entry."""
    images = [picture_file(np.zeros((8, 8, 3), np.uint8))] * 5
    episode = {"observation": {"image_0": images}, "action": action}
    write_dataset(folder / "data", "arm", {"train": [episode], "val": [episode]})
    data = {"features": features or {}}
    settings = recipe([folder / "data"], data=data, actions=actions, train={"batch_size": 4})
    drawn = draw(settings, ingested(settings, folder / "store"), [0])["action"][:, 0]
    return sorted(drawn.tolist())


def test_a_features_name_may_hold_slashes(tmp_path, capfd):
    action = {"next/move": MOVES, "next": {"turn/z": -MOVES}}
    features = {"arm": {"action": ["action/next/move", "action/next/turn/z"]}}
    assert targets(tmp_path, action, features) == [[1, -1], [2, -2], [3, -3], [4, -4]]
    assert "warning" not in capfd.readouterr().err


def test_an_entry_that_matches_no_dataset_is_named(tmp_path, capfd):
    targets(tmp_path, np.stack([MOVES, MOVES], 1), {"data": {"image": "observation/wrist"}})
    warning = capfd.readouterr().err
    assert "data.features.data has no effect" in warning
    assert "the data has: arm" in warning


@pytest.mark.parametrize(("closed", "opened"), [(150, 800), (1, -1), (0.2, 0.6), (0, 255)])
def test_a_gripper_in_its_own_units(tmp_path, capfd, closed, opened):
    action = np.stack([MOVES, np.float32([opened, closed, closed, opened, opened])], 1)
    if opened > closed:  # One that is only reversed cannot be told from the data.
        targets(tmp_path / "unsaid", action, gripper=True)
        assert "data.features.arm.gripper=[CLOSED, OPEN]" in capfd.readouterr().err
    found = targets(tmp_path, action, {"arm": {"gripper": [closed, opened]}}, gripper=True)
    assert found == [[1, 1], [2, 0], [3, 0], [4, 1]]
    assert "warning" not in capfd.readouterr().err


def test_an_entry_that_never_varies_is_named(tmp_path, capfd):
    targets(tmp_path, np.stack([MOVES, np.ones_like(MOVES)], 1))
    assert "entries [1] never vary" in capfd.readouterr().err
