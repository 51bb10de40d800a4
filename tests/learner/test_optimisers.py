"""Chains, schedules, groups and transforms, against Optax itself and hand calculations."""

import inspect

import jax
import numpy as np
import optax
import pytest

from sparring.common.errors import InputError
from sparring.learner.optimiser import build_optimiser
from sparring.learner.schedules import value_at
from sparring.learner.transforms import transform_state
from sparring.methods.base import build_method
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.recipe.sections.optax_chain import TRANSFORMS
from sparring.recipe.sections.rules import Rule, StateRule
from sparring.recipe.sections.schedules import Schedule
from sparring.recipe.sections.training import Train
from tests.support.regression import Regression, loop_in

PARAMS = {"actor": {"kernel": np.float32([1, -2])}, "critic": {"kernel": np.float32([3, 4])}}
GRADS = np.random.default_rng(0).normal(size=(6, 2, 2)).astype(np.float32)


def optimiser(**settings):
    return build_optimiser(Train.model_validate({"weight_decay": 0.0} | settings))


def descend(optimiser):
    """The parameters after each step, [step, actor or critic, 2]."""

    def step(carry, pair):
        params, state = carry
        grads = {"actor": {"kernel": pair[0]}, "critic": {"kernel": pair[1]}}
        updates, state = optimiser.update(grads, state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), jax.tree.leaves(params)

    run = jax.jit(lambda: jax.lax.scan(step, (PARAMS, optimiser.init(PARAMS)), GRADS)[1])
    return np.stack(run(), axis=1)


def test_a_chain_with_warm_up_and_cosine_decay_is_optaxs_adamw():
    ours = optimiser(
        optimizer=[{"name": "scale_by_adam", "b2": 0.95}],
        learning_rate=0.3,
        warmup_steps=2,
        decay={"kind": "cosine", "delay": 2, "steps": 3, "factor": 0.1},
        weight_decay=0.1,
        clip_norm=1.0,
    )
    rate = optax.warmup_cosine_decay_schedule(0.1, 0.3, 2, 5, 0.03)
    theirs = optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate, b2=0.95, weight_decay=0.1))
    np.testing.assert_allclose(descend(ours), descend(theirs), atol=1e-5)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_has_the_arguments_and_defaults_of_optax(name):
    theirs = inspect.signature(getattr(optax, name)).parameters
    for key, default in TRANSFORMS[name].items():
        # Optax's `trace` and `ema` have no default for their decay.
        assert theirs[key].default in (default, inspect.Parameter.empty) or default is ...
    assert {key for key, each in theirs.items() if each.default is each.empty} <= {
        *TRANSFORMS[name]
    }


def test_every_transform_takes_a_schedule_for_each_number():
    schedule = {"kind": "linear", "start": 0.5, "steps": 9}
    chain = [
        {"name": name} | dict.fromkeys(arguments.keys() - {"eps", "nesterov"}, schedule)
        for name, arguments in TRANSFORMS.items()
    ]
    assert np.isfinite(descend(optimiser(optimizer=chain))).all()
    scaled = optimiser(optimizer=[{"name": "scale", "step_size": schedule}], learning_rate=1.0)
    steps = 0.5 * (1 - np.arange(6) / 9)[:, None, None] * GRADS
    np.testing.assert_allclose(descend(scaled)[-1], [[1, -2], [3, 4]] - steps.sum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("exponential", [8, 8, 4, 2, 0.5]),
        ("linear", [8, 8, 5, 2, 2]),
        ("cosine", [8, 8, 5, 2, 2]),
    ],
)
def test_schedules_wait_for_their_delay(kind, expected):
    schedule = Schedule(kind=kind, start=8, factor=0.25, steps=100, delay=100)
    assert value_at(schedule, np.array([0, 100, 150, 200, 300])) == pytest.approx(expected)


def test_schedules_count_updates_however_many_steps_each_takes():
    train = Train(
        optimizer="sgd", learning_rate=1, weight_decay=0, decay={"kind": "linear", "steps": 2}
    )
    rates = -np.diff(descend(build_optimiser(train, steps_per_update=2)), axis=0) / GRADS[1:]
    assert rates[:, 0, 0] == pytest.approx([1, 0.5, 0.5, 0, 0], abs=1e-4)


def test_a_group_has_its_own_optimiser_and_inherits_the_rest():
    mixed = optimiser(learning_rate=0.1, groups=[{"path": "critic", "optimizer": "sgd"}])
    found = descend(mixed)
    np.testing.assert_allclose(found[:, 0], descend(optax.adam(0.1))[:, 0], atol=1e-5)
    np.testing.assert_allclose(found[:, 1], descend(optax.sgd(0.1))[:, 1], atol=1e-5)


def test_a_stopped_parameter_escapes_weight_decay_and_the_clipped_norm():
    rules = [{"path": "critic", "name": "stop"}, {"name": "scale", "value": 2.0}]
    settings = {"optimizer": "sgd", "learning_rate": 1.0, "weight_decay": 0.5, "clip_norm": 0.1}
    actor, critic = descend(optimiser(**settings, transforms={"gradients": rules}))[0]
    assert critic.tolist() == [3, 4]
    step = 0.1 * GRADS[0, 0] / np.linalg.norm(GRADS[0, 0])
    np.testing.assert_allclose(actor, 0.5 * PARAMS["actor"]["kernel"] - step, atol=1e-6)


def test_gradients_are_scaled_and_clipped_by_path():
    rules = [{"path": "actor", "name": "scale", "value": 2.0}, {"name": "clip", "value": 0.2}]
    found = descend(optimiser(optimizer="sgd", learning_rate=1.0, transforms={"gradients": rules}))
    expected = [[1, -2] - 2 * GRADS[0, 0], [3, 4] - GRADS[0, 1].clip(-0.2, 0.2)]
    np.testing.assert_allclose(found[0], expected, atol=1e-6)


def test_a_path_names_ancestors_and_descendants_in_order():
    paths = ["memory", "memory/bias", "layer_*/bias", "bias", "bias/memory", "mem", "actor/bias"]
    selected = [Rule(path=path).selects("memory/layer_0/apical/bias") for path in paths]
    assert selected == [True] * 4 + [False] * 3


def test_the_shared_loop_sets_parameters_from_the_first_update_on(tmp_path):
    value = {"kind": "linear", "start": 3.0, "steps": 4}
    train = Train(
        steps=2, batch_size=4, transforms={"parameters": [{"name": "set", "value": value}]}
    )
    trainer = Regression(train)
    trained = loop_in(tmp_path, trainer).run()
    assert set(trained.state.params["w"]) == {1.5}
    inputs, targets = trainer.batch(0, range(4), None)
    first_loss = np.mean((3 * inputs.sum(1) - targets) ** 2) / 2
    assert trained.rows[0]["loss"] == pytest.approx(first_loss, rel=1e-4)


def test_state_is_kept_averaged_or_reset():
    memory = {name: np.float32([[1], [3]]) for name in "abc"}
    rules = [StateRule(path="a", name="keep"), StateRule(path="b", name="average")]
    after = transform_state(rules, memory, jax.tree.map(np.zeros_like, memory), "reset")
    assert [after[name].ravel().tolist() for name in "abc"] == [[1, 3], [2, 2], [0, 0]]


@pytest.mark.parametrize("name", ["go-small", "memory-tmaze", "meta-chain"])
def test_every_method_takes_a_chain_and_checks_paths(name):
    chain = "train.optimizer=[{name: scale_by_lion}, {name: trace, decay: 0.5}]"
    recipe = load_recipe(name, [chain], smoke=True)
    assert recipe_from_json(recipe.to_json()) == recipe
    assert recipe.checkpoint_shape()["train.optimizer"] == ["scale_by_lion", "trace"]
    state = jax.eval_shape(build_method(recipe).initial_state, jax.random.key(0))
    assert "ScaleByLionState" in repr(state.opt_state)
    misspelt = load_recipe(name, ["train.transforms.gradients=[{path: x, name: stop}]"], smoke=True)
    with pytest.raises(InputError, match=r"gradients\[0\].path: 'x' selects nothing. The paths"):
        jax.eval_shape(build_method(misspelt).initial_state, jax.random.key(0))


def test_a_hidden_rule_is_refused():
    rules = [{"name": "keep"}, {"path": "actor", "name": "stop"}]
    with pytest.raises(InputError, match="earlier rules take all"):
        optimiser(transforms={"gradients": rules}).init(PARAMS)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.optimizer=[{name: adamish}]", "no transform 'adamish'. Choose from scale_by_adam"),
        ("train.optimizer=[{name: scale_by_adam, b3: 0}]", "keys here are: name, b1, b2"),
        ("train.optimizer=[{name: trace, decay: 1}]", "must be less than 1"),
        ("train.optimizer=[{name: ema, decay: {kind: linear, start: 1, steps: 2}}]", "under 1"),
        ("train.optimizer=[]", "the chain is empty"),
        ("train.optimizer=adamw", "Did you mean adam"),
        ("train.decay={kind: exponential, steps: 5}", "train.decay.factor: an exponential"),
        ("train.transforms.parameters=[{name: set}]", "'set' needs a value"),
        ("train.transforms.state=[{name: reset}]", "remembers nothing"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("go-small", [override])
