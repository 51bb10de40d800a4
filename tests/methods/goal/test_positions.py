"""Actions that are positions: how they are known, held at a goal and merged."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.data.formats import Feature
from sparring.methods.goal.actions import relabel
from sparring.methods.goal.data_settings import Actions
from sparring.methods.goal.positions import with_positions
from sparring.methods.goal.reader import RldsReader
from tests.data.lerobot.variants import HERE, edit_info
from tests.support.goal import draw, ingested, reach, recipe
from tests.support.rlds import numbered, write_dataset

RT1 = {"action/world_vector": 3, "action/rotation_delta": 3}


def dataset(name="arm", **features):
    """Each feature is given by the names of its entries, or by their number."""
    offered = {
        path: Feature((each,), np.dtype("f4"))
        if isinstance(each, int)
        else Feature((len(each),), np.dtype("f4"), tuple(each))
        for path, each in features.items()
    }
    return SimpleNamespace(name=name, folder=name, splits=["train"], features=lambda: offered)


def positions(*datasets, **actions):
    features = {each.name: {"action": list(each.features())} for each in datasets}
    given = recipe(data={"features": features}, actions={"chunk": 2} | actions)
    return with_positions(given, datasets).actions.positions


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (dataset(action=["shoulder_pan.pos", "gripper.pos"]), [0, 1]),
        (dataset(action=["arm_wrist.pos", "x.vel", "theta.vel"]), [0]),
        (dataset(action=["delta_x", "deltaY", "dz", "gripper.pos"]), [3]),
        (dataset(action=["joint_1_position", "delta_joint_position"]), [0]),
        (dataset(**{"action.joint_position": 2}), [0, 1]),
        (dataset(action=["joint_pos_diff", "joint_position_change", "d_joint_pos", "a.pos"]), [3]),
        (
            dataset(action=["motor_d.pos", "joint_pos_target", "gripper_pos_left", "dqpos"]),
            [0, 1, 2],
        ),
        (dataset("bridge_dataset", action=7), [6]),
        (dataset("bridge", **RT1, **{"action/open_gripper": 1}), [6]),
        (dataset("kuka", **RT1, **{"action/gripper_closedness_action": 1}), None),
    ],
)
def test_names_show_which_entries_are_positions(found, expected):
    assert positions(found) == expected


@pytest.mark.parametrize(
    "unclear",
    [
        2,
        ["motor_0", "motor_1"],
        ["x", "y"],
        ["eef_pos_x", "level"],
        ["a.pos", "b"],
        ["joint_pos_offset"],
        ["qpos_step"],
    ],
)
def test_a_dataset_that_does_not_show_it_is_refused_where_it_matters(unclear):
    found = dataset(action=unclear)
    for actions in ({"chunk": 2}, {"chunk": 1, "merge": 2}):
        with pytest.raises(InputError, match=r"arm does not show it.*actions\.positions=true"):
            positions(found, **actions)
    assert positions(found, chunk=1) is positions(found, motion="state") is None
    assert positions(found, positions=True) is True
    assert positions(found, positions=False) is False


def test_a_declared_gripper_needs_no_name_and_datasets_must_agree():
    assert positions(dataset(action=["dx", "gripper"]), gripper=True) is None
    with pytest.raises(InputError, match=r"\[0\] in 'arm', none in 'other'"):
        positions(dataset(action=["a.pos"]), dataset("other", action=["a.vel"]))


def test_a_merged_step_keeps_the_last_position_and_adds_the_motions():
    action = np.float32([[80, 1], [81, 2], [83, 4], [86, 8], [0, 0]])
    episodes = relabel(Actions(positions=[0], merge=2), action, None)
    assert [merged[:-1].tolist() for _, merged in episodes] == [[[81, 3], [86, 12]], [[83, 6]]]


def test_a_chunk_holds_its_positions_at_the_goal(tmp_path):
    episode = numbered(0, 3) | {"action": np.float32([[80, 1], [81, 2], [0, 0]])}
    source = write_dataset(tmp_path, "arm", {"train": [episode], "val": [episode]})

    def chunks(positions):
        given = recipe([source], actions={"chunk": 3, "positions": positions})
        drawn = draw(given, ingested(given, tmp_path / "store"), [0])["action"]
        return np.unique(drawn, axis=0).tolist()

    assert chunks([0]) == [[[80, 1], [81, 2], [81, 0]], [[81, 2], [81, 0], [81, 0]]]
    assert chunks(True) == [[[80, 1], [81, 2], [81, 2]], [[81, 2]] * 3]
    with pytest.raises(InputError, match="Its entries are 0 to 1"):
        chunks([2])


def test_merged_positions_are_read_again_and_do_not_fit_a_line_of_sums():
    sums, held = (recipe(actions={"merge": 2, "positions": each}) for each in (None, True))
    assert RldsReader(sums).identity() != RldsReader(held).identity()
    assert sums.checkpoint_shape() != held.checkpoint_shape()
    zeros, held = (recipe(actions={"chunk": 2, "positions": each}) for each in (None, True))
    assert RldsReader(zeros).identity() == RldsReader(held).identity()
    assert zeros.checkpoint_shape() == held.checkpoint_shape()


@pytest.mark.parametrize("env", [None, reach()])
@pytest.mark.parametrize(
    "names", [["a.pos", "b.vel", "c.pos"], {"motors": ["a.pos", "b.vel", "c.pos"]}]
)
def test_a_run_takes_them_from_lerobots_names(names, env, tmp_path):
    folder = shutil.copytree(HERE / "v3", tmp_path / "arm")
    given = recipe([folder], actions={"chunk": 2}, env=env)
    with pytest.raises(InputError, match="does not show it for action"):
        RldsReader(given).settled("")
    features = json.loads((folder / "meta/info.json").read_text())["features"]
    edit_info(folder, features=features | {"action": features["action"] | {"names": names}})
    assert RldsReader(given).settled("").actions.positions == [0, 2]
