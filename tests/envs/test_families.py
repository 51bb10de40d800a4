"""Each task family on its real package. The three large ones are tested only if installed."""

import importlib.util
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from sparring.common.errors import InputError
from sparring.common.seeds import Seed
from sparring.envs.spaces import Continuous, Discrete
from sparring.recipe.loading import load_recipe
from tests.support.agents import build


def needs(package):
    absent = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(absent, reason=f"needs {package}: see docs/environments.md")


@pytest.mark.parametrize(
    ("name", "shape", "actions"),
    [
        ("memory-minigrid", (5 * 5 * 20,), 3),
        ("memory-minigrid-pixel", (56, 56, 3), 7),
        pytest.param("memory-gym", (84, 84, 3), 4, marks=needs("memory_gym")),
        pytest.param("memory-gym-easy", (84, 84, 3), 9, marks=needs("memory_gym")),
        pytest.param("memory-mortar", (84, 84, 3), 4, marks=needs("memory_gym")),
        pytest.param("memory-maze", (64, 64, 3), 6, marks=needs("memory_maze")),
        pytest.param("memory-procgen", (64, 64, 3), 15, marks=needs("envpool")),
    ],
)
def test_a_copy_depends_on_its_seed_and_not_on_its_neighbours(name, shape, actions):
    env = load_recipe(name, ["env.workers=0"]).env.build(Seed(0), testing=False)
    assert (env.observation.shape, env.actions) == (shape, Discrete(actions))
    moves = np.random.default_rng(0).integers(actions, size=(20, 2))
    with closing(env.open(2)) as pair:
        with closing(env.open(1, render=True)) as one:
            alone = [one.reset([6]), *(one.step(row[1:]).observation for row in moves)]
        together = [pair.reset([5, 6]), *(pair.step(row).observation for row in moves)]
    np.testing.assert_array_equal(np.array(together)[:, 1:], alone)
    assert (np.array(together)[:, :1] != alone).any()
    assert np.max(alone) > 100 if len(shape) == 3 else np.max(alone) == 1


def test_minigrid_succeeds_by_reaching_the_goal():
    env = build({"name": "minigrid-onehot", "id": "MiniGrid-Empty-5x5-v0"})
    with closing(env.open(1, render=True)) as batch:
        batch.reset([0])
        assert batch.picture().shape == (160, 160, 3)
        steps = [batch.step(np.array([action])) for action in (2, 2, 1, 2, 2)]
    assert [step.success[0] for step in steps] == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("previous_action", [False, True])
def test_every_popgym_task_steps(previous_action):
    import popgym  # noqa: F401 - registers the tasks

    ids = [name for name in gym.registry if name.startswith("popgym-")]
    assert len(ids) >= 42
    for name in ids:
        env = build({"name": "popgym", "id": name, "previous_action": previous_action})
        if isinstance(env.actions, Continuous):
            action = np.zeros((1, len(env.actions.low)), np.float32)
        else:
            action = np.zeros((1, *np.shape(getattr(env.actions, "counts", 0))), np.int32)
        with closing(env.open(1)) as batch:
            batch.reset([0])
            assert batch.step(action).observation.shape == (1, *env.observation.shape), name


@needs("memory_gym")
def test_memory_gyms_time_limit_is_a_truncation():
    with closing(build({"name": "memory-gym", "options": {"max_steps": 2}}).open(1)) as batch:
        batch.reset([0])
        _, last = (batch.step(np.zeros(1, int)) for _ in range(2))
    assert (last.terminated[0], last.truncated[0], last.success[0]) == (False, True, 0)
    with pytest.raises(InputError, match=r"env\.options\.show_gaol is not a parameter"):
        build({"name": "memory-gym", "options": {"show_gaol": True}})


@needs("memory_gym")
def test_mortar_mayhems_last_command_can_fail():
    env, moves = load_recipe("memory-mortar").env.build(Seed(0), False), np.random.default_rng(0)
    with closing(env.open(8)) as batch:
        batch.reset(list(range(8)))
        steps = [batch.step(moves.integers(4, size=8)) for _ in range(200)]
    endings = {(s.reward[i], s.success[i]) for s in steps for i in np.flatnonzero(s.terminated)}
    assert endings == {(0, 0), (1, 1)}


@pytest.mark.parametrize(
    ("family", "module", "command"),
    [
        ("minigrid-pixel", "minigrid.wrappers", "'.[minigrid]'"),
        ("popgym", "popgym.wrappers", "'.[popgym]'"),
        ("memory-gym", "memory_gym", "'.[memory-gym]' && pip install --no-deps memory-gym==1.0.2"),
        ("memory-maze", "memory_maze.tasks", "'.[memory-maze]'"),
        ("procgen", "envpool", "'.[procgen]'"),
    ],
)
def test_a_missing_package_gives_its_install_command(monkeypatch, family, module, command):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError) as error:
        build({"name": family})
    assert str(error.value).endswith(f"pip install {command}")
