"""From RLDS in its various layouts to what training draws, and what is refused on the way."""

import json
from hashlib import sha256

import jax
import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.experience.columns import ColumnChunk
from sparring.methods.base import build_method
from sparring.methods.goal.batches import training_sources, validation_chunks
from sparring.recipe.loading import load_recipe
from sparring.store.objects.uris import open_objects
from tests.support import gcs, shared
from tests.support.goal import draw, ingested, reach, recipe
from tests.support.rlds import numbered, picture_file, read_steps, write_dataset

GRIPPER = np.float32([1, 0.6, 0.3, 0, 0.5, 1, 0])
# In step t, entry i of the state moves by (i + 1) * (2t + 1) / 100.
STATE = np.float32(np.arange(7)[:, None] ** 2 * np.arange(1, 8) / 100)


def shades(height, width):
    return [picture_file(np.full((height, width, 3), 30 * t, np.uint8)) for t in range(7)]


def bridge_v2():
    action = np.concatenate([np.ones((7, 6), np.float32), GRIPPER[:, None]], axis=1)
    observation = {"image_0": shades(72, 72), "state": STATE}
    return {"observation": observation, "action": action, "language_instruction": ["lift"] * 7}


def open_x():
    three = np.ones((7, 3), np.float32)
    seen = {"image": shades(48, 64), "state": STATE, "natural_language_instruction": ["lift"] * 7}
    action = {"world_vector": three, "rotation_delta": three, "open_gripper": GRIPPER}
    return {"observation": seen, "action": action | {"terminate_episode": GRIPPER}}


def marked(folder, name="marks", **splits):
    splits = splits or {"train": [numbered(1, 4), numbered(2, 3)], "val": [numbered(3, 4)]}
    return write_dataset(folder, name, splits)


def adopted(settings, experience):
    method = build_method(settings)
    state = jax.eval_shape(method.initial_state, jax.random.key(0))
    return method.adopt_data(state, experience).params["statistics"]


@pytest.mark.parametrize("size", [16, 72])  # kept as pixels, and as JPEG files
def test_bridge_soar_and_open_x_layouts_give_the_same_transitions(tmp_path, size):
    data = tmp_path / "data"
    write_dataset(data, "bridge_dataset", {"train": [bridge_v2()], "val": [bridge_v2()]})
    write_dataset(data, "soar_dataset", {"success": [bridge_v2() | {"goal": shades(72, 72)}]})
    write_dataset(data, "bridge", {"train": [open_x()], "test": [open_x()]})
    overrides = [f"data.sources={data}", f"data.image_size={size}", "train.batch_size=18"]
    overrides += [
        "data.mixture={train: 1, success: 1, 'bridge:train': 1}",
        "data.labelled_only=true",
    ]
    settings = load_recipe("goal-bridge", overrides)
    batch = draw(settings, ingested(settings, tmp_path / "store"), [0])
    assert batch["image"].shape == (18, 1, size, size, 3)
    for source in range(3):
        shade, action = (batch[name][batch["source"] == source, 0] for name in ("image", "action"))
        order = np.argsort(shade[:, 0, 0, 0])
        np.testing.assert_allclose(shade[order].mean((1, 2, 3)), np.arange(6) * 30, atol=1)
        motion = np.outer(2 * np.arange(6) + 1, np.arange(1, 7)) / 100
        np.testing.assert_allclose(action[order, :6], motion, atol=1e-5)
        assert action[order, 6].tolist() == [1, 0, 0, 0, 1, 1]


def test_the_real_sample_is_drawn_as_tensorflow_read_it(tmp_path):
    answers = json.loads(shared("data/rlds/answers.json").read_text())["train"]
    data = {"image_size": 64, "action_size": 7}
    settings = recipe([shared("data/rlds/bridge_dataset")], data=data, train={"batch_size": 225})
    experience = ingested(settings, tmp_path)
    (dataset,) = experience.datasets
    assert (dataset.summary["episodes"], dataset.summary["steps"]) == (50, 500)
    batch = draw(settings, experience, [0])
    assert batch["image"].mean() == pytest.approx(answers["image_0_mean"], abs=2)
    episodes = read_steps(settings.data.sources[0], "train")
    actions = [episode["action"] for episode in episodes]
    assert [sha256(each).hexdigest() for each in actions] == answers["action_sha256_per_episode"]
    # An episode's last action starts no transition.
    expected = np.concatenate([each[:-1] for each in actions])
    assert sorted(batch["action"][:, 0].tolist()) == sorted(expected.tolist())


def test_statistics_are_those_of_the_training_transitions_alone(tmp_path):
    marked(tmp_path / "data", train=[numbered(1, 4)], val=[numbered(250, 9)])
    marked(tmp_path / "data", "more", success=[numbered(7, 3)], failure=[numbered(99, 5)])
    settings = recipe([tmp_path / "data"], model={"proprioception": True})
    found = adopted(settings, ingested(settings, tmp_path / "store"))
    values = np.array([[1, 0], [1, 1], [1, 2], [7, 0], [7, 1]])
    for name in ("mean", "std", "min", "max"):
        for kind in ("action", "state"):
            np.testing.assert_allclose(found[kind][name], getattr(values, name)(0), rtol=1e-6)


def test_a_held_out_share_keeps_its_episodes_as_data_is_added(tmp_path):
    def sides(count):
        source = marked(tmp_path / f"{count}", train=[numbered(n, 2) for n in range(count)])
        settings = recipe([source], data={"validation": 0.25})
        experience = ingested(settings, tmp_path / "store")
        found = ColumnChunk.listed(experience.store, experience.datasets)
        both = (
            training_sources(settings.data, found)["train"],
            validation_chunks(settings.data, found),
        )
        actions = (own.read(experience.store).columns["action"] for (own,) in both)
        return [{int(n) for n in each.table[each.rows[::2], 0]} for each in actions]

    (trained, held), (more_trained, more_held) = sides(40), sides(120)
    assert trained | held == set(range(40))
    assert trained < more_trained
    assert held < more_held
    assert not more_trained & more_held
    assert 15 < len(more_held) < 45


def test_unusable_episodes_are_skipped_with_their_reason(tmp_path):
    blank = numbered(2, 3) | {"language_instruction": [" "] * 3}
    broken = numbered(3, 3) | {"action": np.full((3, 2), np.nan, np.float32)}
    cut = numbered(5, 3, size=8)
    cut["observation"]["image_0"][1] = cut["observation"]["image_0"][1][:45]
    train = [numbered(1, 3), blank, broken, numbered(4, 1), cut]
    source = marked(tmp_path, train=train, val=[numbered(9, 3)])
    settings = recipe([source], data={"labelled_only": True})
    experience = ingested(settings, tmp_path / "store")
    skipped = json.loads(experience.store.read(experience.datasets[0], "skipped.json"))
    assert [each["reason"] for each in skipped] == [
        "episode 2: it has no instruction",
        "episode 3: its action is not finite",
        "episode 4: its 1 step(s) hold no transition",
        "episode 5: a frame of its image is no picture",
    ]
    assert set(draw(settings, experience, [0])["action"][:, 0, 0]) == {1}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"data": {"mixture": {"tran": 1}}},
            "split 'tran', but the data has: marks:train, marks:v",
        ),
        ({"data": {"validation": "test"}}, "data.validation names the split 'test'"),
        ({"data": {"mixture": {"success": 1}}}, "No usable episode is left to train on"),
        ({"data": {"validation": 1e-6}}, "holds out no usable episode"),
        (
            {"data": {"features": {"marks": {"image": "rgb"}}}},
            r"no feature 'rgb'.*observation/image_0.*data\.features\.marks\.image",
        ),
        ({"data": {"features": {"marks": {"image": "action"}}}}, "action is no uint8 picture"),
        (
            {"data": {"action_size": 7}},
            "'marks'.* has 2 values, but that of data.action_size has 7",
        ),
        ({"language": {}}, "no feature 'language_embedding'.*another language.encoder"),
        ({"goals": {"sampler": "delta", "delta": [3, 9]}}, "at most 4 steps. Start it at 2 or"),
    ],
)
def test_data_that_does_not_fit_the_recipe_is_refused(tmp_path, sections, message):
    with pytest.raises(InputError, match=message):
        ingested(recipe([marked(tmp_path)], **sections), tmp_path / "store")
    assert not list(tmp_path.glob("store/**/datasets/*.json"))


def test_a_cut_shard_is_named_and_nothing_is_ingested(tmp_path):
    shard = next(marked(tmp_path).glob("*-val.*"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{shard} is cut short"):
        ingested(recipe([shard.parent]), tmp_path / "store")
    assert not [path for path in tmp_path.glob("store/**/*") if path.is_file()]


def test_recorded_choices_become_one_hot_and_others_are_skipped(tmp_path):
    def walk(*actions):
        place = np.zeros((len(actions), 2), np.float32)
        return {
            "observation": {"state": place, "achieved_goal": place},
            "action": np.array(actions),
        }

    source = marked(tmp_path, train=[walk(3, 1, 0), walk(4, 2, 0)])
    settings = recipe([source], env=reach(discrete=True), data={"validation": None})
    actions = draw(settings, ingested(settings, tmp_path / "store"), [0])["action"]
    assert np.unique(actions[:, 0], axis=0).tolist() == [[0, 0, 0, 1], [0, 1, 0, 0]]


def test_episodes_that_a_robot_adds_to_the_bucket_join_the_next_run(tmp_path, monkeypatch):
    with gcs.gcs_server() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        uri = f"gs://{gcs.BUCKET}/robots"

        def upload(folder, prefix):
            for path in folder.iterdir():
                open_objects(uri).put(f"{prefix}/{path.name}", path.read_bytes())

        settings = recipe([uri], train={"batch_size": 50})
        upload(marked(tmp_path), "marks/1.0.0")
        before = ingested(settings, tmp_path / "store")
        upload(marked(tmp_path, "robot", success=[numbered(77, 5)]), "monday")
        after = ingested(settings, tmp_path / "store")
    assert set(draw(settings, before, [0])["action"][:, 0, 0]) == {1, 2}
    assert (draw(settings, after, [0])["action"][:, 0, 0] == 77).sum() == 10
    (added,) = (dataset for dataset in after.datasets if dataset.id != before.datasets[0].id)
    assert added.summary["episodes"] == 1
