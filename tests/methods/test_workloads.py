"""The programs that methods name for `sparring estimate`. Lowering them takes no compiler."""

import math

import jax
import pytest

from sparring.common.errors import InputError
from sparring.methods.base import Method, build_method
from sparring.methods.goal.training import GoalUpdate
from sparring.recipe.loading import builtin_recipes, load_recipe
from sparring.tools.estimate.absent import as_if_on
from tests.support import goal, shared
from tests.support.loop import tiny_go
from tests.support.plugin_method import ToyMethod

FOR_ACCELERATORS = {
    "go-19x19-gpu": ["collect", "train", "evaluate"],
    "go-9x9": ["collect"],
    "goal-bridge": ["train", "evaluate"],
    "memory-gym": ["train"],
    "memory-maze": ["train"],
    "memory-minigrid-pixel": ["train"],
    "memory-procgen": ["train"],
    "memory-tmaze-long": ["train", "evaluate"],
    "meta-snake-published": ["train"],
}
ALIKE = {"go-19x19", "go-19x19-tpu", "memory-gym-easy"}
"""These have the programs of one of the others."""


def lowered(recipe, stages):
    """Each program's workload and text. One text holds the variants for both platforms."""
    method, found = build_method(recipe), []
    with as_if_on("gpu", jax.devices()) as mesh:
        state = jax.eval_shape(method.initial_state, jax.random.key(0))
        for workload in (each for stage in stages for each in method.workloads(stage, state, mesh)):
            traced = workload.function.trace(*workload.placed_arguments(mesh))
            found.append((workload, traced.lower(lowering_platforms=("cuda", "tpu")).as_text()))
    return found


@pytest.fixture(scope="module", autouse=True)
def no_later_test_gets_an_accelerators_trace():
    yield
    jax.clear_caches()


def test_no_recipe_for_an_accelerator_is_left_out():
    said = {name: path.read_text().lower() for name, path in builtin_recipes().items()}
    named = {name for name, text in said.items() if "accelerator" in text or " l4" in text}
    assert named == FOR_ACCELERATORS.keys() | ALIKE


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stages"), FOR_ACCELERATORS.items(), ids=list(FOR_ACCELERATORS))
def test_a_recipe_for_an_accelerator_lowers_for_cuda_and_tpu(name, stages):
    recipe = load_recipe(name)
    if recipe.method == "memory" and recipe.env.on_host:
        # Other pictures stand in for these simulators, which are extras.
        values = recipe.to_json() | {"env": {"name": "tabletop", "image_size": 64}}
        recipe = load_recipe(values)
    if recipe.method == "memory":  # All layers are alike, and each takes a second to trace.
        recipe = load_recipe(recipe.to_json(), ["model.layers=1"])
    found = lowered(recipe, stages)
    assert len(found) == len(stages)
    for workload, text in found:
        assert workload.calls > 0
        assert "stablehlo.dot_general" in text
        assert "callback" not in text  # The chip would wait for the host.


@pytest.mark.slow
def test_a_replay_beside_a_simulator_on_the_host_is_sized_full():
    values = {"method": "sac", "env": {"id": "Pendulum-v1"}, "replay": {"capacity": 4096}}
    recipe = load_recipe(values, ["name=swing", "train.batch_size=8", "replay.updates=3"])
    (update, text), (step, _) = lowered(recipe, ["train"])
    assert (update.calls, update.turns) == (recipe.train.steps, 3)
    assert step.calls == recipe.train.steps * recipe.replay.steps
    assert "tensor<8x512x3xf32>" in text
    assert f"tensor<8x{recipe.replay.steps}x3xf32>" in text


@pytest.mark.slow
def test_a_network_too_large_for_this_machine_acts_with_its_critic_and_in_halves(monkeypatch):
    monkeypatch.setattr(Method, "_initialiser", lambda _: pytest.fail("It made real weights."))
    values = {"method": "ppo", "env": {"id": "Taxi-v4"}, "model": {"hidden": [30000, 30000]}}
    keys = ["name=vast", "train.overlap=true", "train.steps=3", "algorithm.rollout=8"]
    (_, update), (step, text) = lowered(load_recipe(values, keys), ["train"])
    assert "tensor<16x8xi32>" in update
    assert step.calls == 2 * 3 * 8
    assert "tensor<8x30000xf32>" in text
    assert "tensor<30000x1xf32>" in text  # The critic's last layer.


@pytest.mark.slow
def test_the_chip_that_acts_also_holds_its_shard_of_the_state():
    values = {"method": "ppo", "env": {"id": "CartPole-v1"}, "train": {"shard_parameters": True}}
    method = build_method(load_recipe(values, ["name=split"]))
    with as_if_on("gpu", jax.devices()[:1] * 2) as mesh:
        state = jax.eval_shape(method.initial_state, jax.random.key(0))
        _, step = method.workloads("train", state, mesh)
    shards = [leaf.sharding.shard_shape(leaf.shape) for leaf in jax.tree.leaves(step.beside)]
    # The actor's and the critic's second layers, each with Adam's two moments.
    assert sum(math.prod(shape) == 64 * 64 // mesh.size for shape in shards) == 6


def test_goals_example_has_the_shapes_of_a_real_batch(tmp_path):
    sizes = {"data": {"action_size": 7}, "model": {"history": 2}, "actions": {"chunk": 3}}
    recipe = goal.recipe([shared("data/rlds/bridge_dataset")], **sizes)
    real = goal.draw(recipe, goal.ingested(recipe, tmp_path), [0])
    example = GoalUpdate(build_method(recipe).agent).example_batch()
    assert {name: (x.shape[1:], x.dtype) for name, x in example.items()} == {
        name: (x.shape[1:], x.dtype) for name, x in real.items()
    }


def test_a_plug_in_without_workloads_gets_a_message():
    with pytest.raises(InputError, match="does not say which programs its stages run"):
        ToyMethod(tiny_go()).workloads("train", None, None)
