"""The method in the loop: learning from data alone, and from its own episodes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sparring
from sparring.common.errors import TerminatedError
from sparring.data.rlds.tfrecord import read_frames
from sparring.learner.loop import Loop
from sparring.loop.agents import load_agent, load_reference
from sparring.loop.generation import Generation, open_generation
from sparring.loop.stages.train import train
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.store.generations import read_rows
from tests.support import shared
from tests.support.goal import draw, ingested, reach, recipe
from tests.support.loop import run_generations, start
from tests.support.rlds import picture_file, read_steps, write_dataset

pytestmark = pytest.mark.slow


def rows_of(line):
    return read_rows(line, line.registry())


def logged(line, generation):
    lines = line.store.read(line.manifest(generation, "train"), "metrics.jsonl").splitlines()
    return list(map(json.loads, lines))


@pytest.mark.parametrize("told", [[], ["language.encoder=stored"]], ids=["goal", "language"])
def test_the_loss_falls_on_the_real_sample(tmp_path, told):
    overrides = [f"data.sources={shared('data/rlds/bridge_dataset')}", "data.image_size=16"]
    overrides += ["train.steps=200", "train.log_every=50", "train.batch_size=16", "augment=null"]
    overrides += ["train.warmup_steps=10", "train.learning_rate=0.003", "model.hidden=[64]"]
    overrides += ["train.precision=float32"]  # A CPU is slow in bfloat16.
    line = run_generations(load_recipe("goal-bridge", overrides + told, smoke=True), tmp_path)
    losses = [row["loss"] for row in logged(line, 1) if "loss" in row]
    assert losses[-1] < 0.8 * losses[1]
    before, after = rows_of(line)
    assert after.scores["validation_error"] < before.scores["validation_error"]
    assert after.promoted
    agent = sparring.load_policy(line.name, tmp_path)
    action = agent({name: np.zeros(s.shape, s.dtype) for name, s in agent.observation.items()})
    assert set(agent.observation) == {"image", "language" if told else "goal"}
    assert np.abs(action[:3]).max() < 0.1  # metres
    assert action[6] in (0, 1)


def moving_dot(random):
    angle = random.uniform(0, 2 * np.pi)
    motion = 3 * np.float32([np.cos(angle), np.sin(angle)])
    places = random.uniform(11, 21, 2) + np.arange(4)[:, None] * motion
    grid = np.stack(np.mgrid[:32, :32], axis=-1)
    dots = (255 * np.exp(-np.square(grid - place).sum(-1) / 8) for place in places)
    files = [picture_file(np.uint8(dot)[..., None].repeat(3, -1)) for dot in dots]
    return {"observation": {"image_0": files}, "action": np.tile(motion, (4, 1))}


def test_a_dots_motion_is_read_from_its_goal(tmp_path):
    random = np.random.default_rng(0)
    splits = {
        name: [moving_dot(random) for _ in range(n)] for name, n in [("train", 120), ("val", 30)]
    }
    sections = {
        "data": {"image_size": 32},
        "model": {"pooling": "spatial-softmax", "hidden": [64], "width": 16},
        "train": {"steps": 200, "batch_size": 16, "learning_rate": 0.01},
    }
    source = write_dataset(tmp_path / "data", "dots", splits)
    run_generations(recipe([source], **sections), tmp_path)
    sections["data"] |= {"mixture": {"val": 1}, "validation": "train"}
    held_out = recipe([source], **sections)
    batch = draw(held_out, ingested(held_out, tmp_path / "other"), range(3))
    agent = sparring.load_policy("test", tmp_path)
    error, control = (
        np.square(
            agent({"image": batch["image"][:, 0], "goal": goal}) - batch["action"][:, 0]
        ).mean()
        for goal in (batch["goal"], random.permutation(batch["goal"]))
    )
    assert error < 0.25 * min(control, 4.5)  # Standing still has an error of 4.5.


@pytest.mark.parametrize("discrete", [False, True])
def test_a_gymnasium_goal_environment_is_learnt_from_nothing(tmp_path, capsys, discrete):
    settings = recipe(
        env=reach(discrete=discrete),
        data={"mixture": {"success": 1, "failure": 3}},
        model={"hidden": [64]},
        goals={"discount": 0.5, "reached": 0.5},
        collect={"episodes": 96},
        train={"steps": 300, "batch_size": 64, "learning_rate": 0.005},
        evaluate={"pairs": 32, "gate": {"pairs": 32, "batch": 32}},
    )
    before, after = rows_of(run_generations(settings, tmp_path))
    assert before.scores["success"] < 0.2
    assert after.scores["success"] > 0.7
    assert (after.promoted, after.verdict["gate"]) == (True, "paired")
    assert capsys.readouterr().err.count("no display") == 1


def tabletop(*overrides):
    small = ["data.demonstrations=48", "collect.episodes=48", "collect.shards=1"]
    small += ["collect.pretrain=true", "train.steps=120", "train.batch_size=20"]
    small += ["model.encoder=[0]", "env.image_size=12", "evaluate.gate.kind=always"]
    small += ["train.learning_rate=0.01", "train.warmup_steps=10", "model.hidden=[64]"]
    small += ["evaluate.pairs=48", "evaluate.gate={pairs: 48, batch: 48}"]  # one size to compile
    return load_recipe("goal-tabletop", [*small, *overrides], smoke=True)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return run_generations(tabletop(), tmp_path_factory.mktemp("store"), 2)


@pytest.fixture
def collected(line):
    return next(Path(line.store.uri).glob("**/000002/collect-*/*/dataset_info.json")).parent


def test_the_second_generation_trains_on_the_mixture(line):
    assert [row.episodes for row in rows_of(line)] == [0, 0, 48]
    weights = tabletop().data.mixture
    for generation, expected in ((1, dict.fromkeys(weights, 0) | {"train": 1}), (2, weights)):
        shares = {name: logged(line, generation)[-1][f"share/{name}"] for name in weights}
        assert shares == pytest.approx(expected, abs=0.02)
    assert "validation_error" in logged(line, 2)[-1]
    first, last = (load_reference(line.store, f"{line.name}@{n}").params for n in (0, 2))
    np.testing.assert_equal(first["statistics"], last["statistics"])


def test_tfds_opens_the_collected_successes_and_failures(line, collected):
    info = tfds.builder_from_directory(collected).info
    successes = line.store.manifest(line.shard_id(2, 0)).summary["successes"]
    assert 0 < successes < 48
    counts = {name: split.num_examples for name, split in info.splits.items()}
    assert counts == {"success": successes, "failure": 48 - successes}
    for name, split in info.splits.items():
        with split.filepaths[0].open("rb") as stream:
            episode = info.features.deserialize_example_np(next(read_frames(stream, "")))
        last = episode["steps"][len(episode["steps"]) - 1]
        assert episode["episode_metadata"]["success"] == last["is_terminal"] == (name == "success")
        assert last["is_last"]
        assert last["goal"].shape == last["observation"]["image_0"].shape == (12, 12, 3)


def test_tensorflow_reads_the_collected_episodes_as_we_do(collected):
    pytest.importorskip("tensorflow", reason="needs TensorFlow: see docs/methods/goal.md")
    config = tfds.ReadConfig(interleave_cycle_length=1)
    for split in ("success", "failure"):
        theirs = tfds.builder_from_directory(collected).as_dataset(split, read_config=config)
        ours = read_steps(collected, split)
        for one, other in zip(theirs, ours, strict=True):
            (steps,) = one["steps"].batch(100).as_numpy_iterator()
            seen = {f"observation/{name}": each for name, each in steps.pop("observation").items()}
            np.testing.assert_equal(steps | seen, other)


def test_collected_episodes_can_be_another_lines_source(line, collected, tmp_path):
    own = tabletop("data.mixture.train=0", "data.validation=null")
    other = tabletop(
        "data.mixture.train=0",
        "data.validation=null",
        "data.demonstrations=0",
        f"data.sources={collected}",
    )
    expected = draw(own, Generation(line, 2, "run").experience, range(3))
    np.testing.assert_equal(draw(other, ingested(other, tmp_path), range(3)), expected)


def test_a_stopped_generation_ends_with_the_same_parameters(line, tmp_path, monkeypatch):
    run, save_or_stop = start(tabletop(), tmp_path), Loop._save_or_stop

    def stop_midway(loop, done):
        loop._hooks = replace(loop._hooks, should_stop=lambda: done == 50)
        save_or_stop(loop, done)

    monkeypatch.setattr(Loop, "_save_or_stop", stop_midway)
    with pytest.raises(TerminatedError):
        train(open_generation(run, 0))
    resumed = train(open_generation(run, 0)).summary
    assert resumed["resumed_at"] == 50
    assert resumed["params_sha256"] == line.manifest(1, "train").summary["params_sha256"]


def test_a_frozen_encoder_and_the_statistics_stay_as_they_were(line):
    rule = "train.transforms.parameters=[{path: mean, name: clip, value: 0}]"
    overrides = ["name=frozen", f"start_from={line.name}@1", "model.freeze_encoder=true", rule]
    fork = recipe_from_json(tabletop("collect.episodes=0", "train.steps=3").to_json(), overrides)
    train(open_generation(start(fork, line.store.uri), 0))
    before, after = (load_agent(line.store, f"frozen/{n:06d}/train").params for n in (0, 1))
    np.testing.assert_equal(before["statistics"], after["statistics"])
    np.testing.assert_equal(before["network"]["encoder"], after["network"]["encoder"])
    assert (before["network"]["hidden0"]["kernel"] != after["network"]["hidden0"]["kernel"]).any()
    assert not after["network"]["mean"]["kernel"].any()
