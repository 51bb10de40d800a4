"""In bfloat16, each method's gradients are widened on their own devices, before they are summed."""

from contextlib import closing
from types import SimpleNamespace

import jax
import jax.extend
import jax.numpy as jnp
import pytest

from sparring.common.seeds import Seed
from sparring.learner import devices
from sparring.learner.sharded import ShardedTrainer
from sparring.methods.base import Experience, build_method
from sparring.recipe.loading import load_recipe
from sparring.store.store import Store
from tests.support import goal
from tests.support.rlds import numbered, write_dataset

RECIPES = {
    "ppo": {"name": "own", "method": "ppo", "env": {"name": "tmazev2"}},
    "metagradient": "meta-chain",
    "plasticity": "plasticity-online",
}


def widened(jaxpr, alone=False):
    """The shape of each array that leaves bfloat16, and whether each device does that alone."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == "convert_element_type" and equation.invars[0].aval.dtype == jnp.bfloat16:
            yield equation.invars[0].aval.shape, alone
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from widened(inner, alone or name == "shard_map")


def check(recipe, experience):
    method, train = build_method(recipe), recipe.train
    state = jax.eval_shape(method.initial_state, jax.random.key(0))
    with closing(method.trainer(experience, Seed(0))) as trainer:
        sharded = ShardedTrainer(trainer, train, devices.training_mesh(train), state, Seed(0))
        two = jax.sharding.AbstractMesh((2,), (devices.DATA,))
        sharded.mesh = SimpleNamespace(size=2, abstract_mesh=two)
        given = state, sharded.carry_shapes, trainer.batch(0, sharded.rows, None), 0, 0
        program = jax.make_jaxpr(sharded._update)(*sharded.update.args, *given)
    kernels = {leaf.shape for leaf in jax.tree.leaves(state.params) if leaf.ndim > 1}
    assert {alone for shape, alone in widened(program.jaxpr) if shape in kernels} == {True}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_methods_that_act_for_themselves(name, tmp_path):
    recipe = load_recipe(RECIPES[name], ["train.precision=bfloat16", "train.batch_size=12"])
    check(recipe, Experience(Store.open(str(tmp_path)), [], [], 1))


def test_goal(tmp_path):
    data = write_dataset(tmp_path, "marks", {"train": [numbered(0, 3)], "val": [numbered(1, 3)]})
    recipe = goal.recipe([data], train={"precision": "bfloat16"})
    check(recipe, goal.ingested(recipe, tmp_path / "store"))
