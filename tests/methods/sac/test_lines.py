"""Lines of `sac`, from the recipe to the served policy."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import sparring
from sparring.common.errors import InputError
from sparring.loop.generation import open_generation
from sparring.loop.stages.evaluate import evaluate
from sparring.loop.stages.promote import promote
from sparring.loop.stages.train import train
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.tools.reproduce import reproduce
from tests.support import sparring as command
from tests.support.logs import Logs
from tests.support.loop import run_generations, start
from tests.support.own_envs import Sampled, Shelves, own

SMALL = {
    "model": {"actor_hidden": [32], "critic_hidden": [32, 32]},
    "replay": {"capacity": 2000, "warmup": 200, "batch_size": 32, "updates": 100},
    "train": {"env_steps": 500, "learning_rate": 0.003},
    "evaluate": {"pairs": 16, "gate": {"pairs": 16, "batch": 16}, "past_champions": 0},
}


def sac(env, **sections):
    merged = {key: SMALL.get(key, {}) | sections.get(key, {}) for key in SMALL | sections}
    return recipe_from_json({"name": "own", "method": "sac", "env": env} | merged)


def test_the_budget_is_in_steps_and_none_needs_data(tmp_path):
    (file := tmp_path / "a.yaml").write_text("method: sac\nenv: {id: Pendulum-v1}\n")
    recipe = load_recipe(file, ["train.env_steps=10000"])
    assert recipe.train.steps * recipe.replay.steps * recipe.train.batch_size == 10_000
    assert recipe_from_json(recipe.to_json()).train.steps == recipe.train.steps
    file.write_text(file.read_text() + "train: {env_steps: 10000}")
    assert load_recipe(file, smoke=True).train.steps == 4
    with pytest.raises(InputError, match=r"Raise it, or add data\.sources"):
        load_recipe(file, ["train.env_steps=0"])
    with pytest.raises(InputError, match=r"Here it is replay\.capacity"):
        load_recipe(file, ["buffer_size=10"])


@pytest.mark.slow
def test_a_masked_task_is_learned_and_the_next_night_has_no_dip_and_the_same_bits(tmp_path):
    line = run_generations(sac(own("Shelves")), tmp_path, 2)
    assert [line.manifest(n, "train").summary["replay_size"] for n in (1, 2)] == [500, 1000]
    first, second = (metrics_of(line, number) for number in (1, 2))
    assert first[0]["critic_loss"] == 0  # Only the first night has a warm-up.
    assert second[0]["return"] > 250  # Of at most 300; chance gives 150.
    assert reproduce(line.store, "own@2")["identical"]
    agent = sparring.load_policy("own@2", str(tmp_path))
    prices = np.float32([1003, 1000, 1002, 1001])
    assert agent(prices, action_mask=[0, 1, 1, 0]) == 3


@pytest.mark.slow
def test_logs_alone_teach_better_choices_than_the_loggers_and_none_that_it_never_made(
    tmp_path, monkeypatch
):
    """Good 1 is the logger's favourite, 2 or 3 pays as the first price says, and 4 is untried."""
    random, logs, rows = np.random.default_rng(0), Logs(tmp_path), []
    for good in random.choice([1, 2, 3], 2000, p=[0.8, 0.1, 0.1]):
        prices = 1000 + random.permutation(4)
        row = dict(zip("abcd", prices, strict=True)) | dict.fromkeys("wxyz", 1) | {"good": good}
        paid = good == 2 + (prices[0] > 1001)
        rows.append(row | {"gain": paid - 5, "p": 0.8 if good == 1 else 0.1})
    logs.write("day.csv", rows)
    columns = {"observation": [*"abcd"], "mask": [*"wxyz"], "action": "good", "reward": "gain"}
    data = {"sources": [str(logs.folder)], "columns": columns | {"probability": "p"}}
    recipe = sac(own("Shelves"), data=data, train={"env_steps": 0, "steps": 4})
    work = open_generation(start(recipe, tmp_path / "store"), 0)
    with monkeypatch.context() as patch:
        patch.setattr(Shelves, "step", None)
        summary = train(work).summary
    evaluate(work)
    promote(work)
    assert (summary["env_steps"], summary["replay_size"]) == (0, 2000)
    assert not work.find("collect-replay")
    agent = sparring.load_policy("own@1", str(tmp_path / "store"))
    prices = np.float32(1000 + np.array([np.roll(range(4), -first) for first in range(4)]))
    assert agent(prices, np.ones((4, 4), bool)).tolist() == [2, 2, 3, 3]
    assert agent(prices[0], action_mask=[1, 0, 0, 1]) == 1


def metrics_of(line, number):
    rows = line.store.read(line.manifest(number, "train"), "metrics.jsonl").splitlines()
    return [json.loads(row) for row in rows]


@pytest.mark.slow
def test_pictures_and_mixed_actions_train_and_export(tmp_path, monkeypatch):
    seen = spaces.Dict(
        camera=spaces.Box(0, 255, (36, 36, 1), np.uint8),
        gear=spaces.Discrete(3),
        speed=spaces.Box(0, 300, (2,)),
    )
    parts = spaces.MultiDiscrete([2, 3]), spaces.Box(-2, 5, (2,)), spaces.Box(0, np.inf, (1,))
    monkeypatch.setattr(Sampled, "spaces", (seen, spaces.Tuple(parts)))
    replay = {"warmup": 10, "steps": 10, "updates": 2, "batch_size": 4, "capacity": 50}
    recipe = sac(own("Sampled"), replay=replay, train={"env_steps": 20})
    line = run_generations(recipe, tmp_path)
    assert {"choice_entropy", "amount_entropy"} <= set(metrics_of(line, 1)[-1])
    command("export", "own@1", "--format", "onnx", "-o", tmp_path / "out", "--store", tmp_path)
    assert list((tmp_path / "out").glob("*.onnx"))
