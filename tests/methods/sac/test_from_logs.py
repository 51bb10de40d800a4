"""Logs of tasks whose best policy can be worked out by hand."""

import numpy as np
import pytest

import sparring
from sparring.recipe.loading import recipe_from_json
from tests.support.logs import Logs
from tests.support.loop import run_generations

pytestmark = pytest.mark.slow


def taught(root, rows, env, **columns):
    """The agent that learns from these rows, each with the observation `seen`."""
    (logs := Logs(root)).write("day.csv", rows)
    columns |= {"observation": ["seen"], "action": "action", "reward": "reward"}
    recipe = {
        "name": "own",
        "method": "sac",
        "env": {"name": "spaces", "observation": {"box": {"low": 0, "high": 1, "shape": [1]}}}
        | env,
        "data": {"sources": [str(logs.folder)], "columns": columns},
        "model": {"actor_hidden": [32], "critic_hidden": [32, 32]},
        "replay": {"batch_size": 64, "capacity": 4000},
        "train": {"steps": 2, "learning_rate": 0.003},
    }
    run_generations(recipe_from_json(recipe), root / "store")
    return sparring.load_policy("own@1", str(root / "store"))


def test_choices_are_valued_by_what_the_policy_does_next_and_untried_ones_are_left(tmp_path):
    """At the door, 0 takes −3 and 1 goes in. There 2 pays 10, and the rest −20. 3 is never legal.

    The logger chooses at random, so that going in brings it −10.
    """
    random, rows = np.random.default_rng(0), []
    for number in range(1500):
        row = {"id": number, "w": 1, "x": 1, "y": 1, "z": 0}
        door, inside = random.integers([2, 3])
        rows.append(row | {"seen": 0, "action": door, "reward": 3 * door - 3, "done": not door})
        if door:
            paid = 10 if inside == 2 else -20
            rows.append(row | {"seen": 1, "action": inside, "reward": paid, "done": True})
    env = {"action": {"discrete": 4}, "action_mask": True}
    agent = taught(tmp_path, rows, env, mask=[*"wxyz"], episode="id", terminated="done")
    wanted = [
        (0, [1, 1, 1, 0], 1),
        (1, [1, 1, 1, 0], 2),
        (0, [1, 0, 1, 0], 0),  # 2 was tried, but never at the door.
        (0, [1, 0, 0, 1], 0),
        (1, [0, 1, 0, 1], 1),
        (1, [1, 1, 1, 1], 2),
        (1, [0, 0, 0, 1], 3),
    ]
    seen, masks, best = zip(*wanted, strict=True)
    assert tuple(agent(np.float32(seen)[:, None], np.array(masks, bool))) == best


def test_logged_amounts_may_have_any_size_and_lie_on_their_only_bound(tmp_path):
    """Each entry is best at one unit for the observation 1, and at none for 0.

    The logger's first two are 0 a third of the time.
    """
    random, units, offsets = np.random.default_rng(0), [50, 1e-3, 500, 1e-3], [0, 0, 2000, 0]
    seen, drawn = random.integers(2, size=3000), random.uniform(-1, 2, (3000, 4))
    drawn[:, :2] = drawn[:, :2].clip(0)
    rows = [
        {
            "seen": best,
            "action": (each * units + offsets).tolist(),
            "reward": -sum(abs(each - best)),
        }
        for best, each in zip(seen, drawn, strict=True)
    ]
    agent = taught(tmp_path, rows, {"action": {"box": {"low": [0, 0, None, None]}}})
    found = (agent(np.float32([[0], [1]])) - offsets) / units
    np.testing.assert_allclose(found, [[0] * 4, [1] * 4], atol=0.35)
